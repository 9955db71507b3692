from tffarm.platforms import Platform
from tffarm.targets.unpacked import UnpackedRelease
from tffarm_worker.packaging.consumers import consumer_files


def test_a_monolithic_build_offers_only_its_one_library(tmp_path):
    release = UnpackedRelease("from-source", "2.14.1", tmp_path)
    files = consumer_files(release, Platform.LINUX_X86_64, has_c_api=True)
    assert files["lib/pkgconfig/tensorflow.pc"].endswith(" -ltensorflow\n")
    assert 'srcs = ["lib/libtensorflow.so.2"]' in files["BUILD.bazel"]
    assert not [text for text in files.values() if "tensorflow_framework" in text or "tensorflow_cc" in text]
