import pytest

from tffarm.linkcheck.tables.cuda import architectures_of, toolkits_for
from tffarm.targets.cuda import toolkits


@pytest.mark.parametrize(
    ("toolkit", "has", "lacks"),
    [
        ("9.0", "sm_70", "sm_72"),
        ("11.8", "sm_35", "sm_90a"),
        ("12.8", "sm_100a", "sm_100f"),
        ("12.9", "sm_101", "sm_110"),
        ("13.0", "sm_88", "sm_70"),
    ],
)
def test_a_toolkit_compiles_for_the_gpus_of_its_time(toolkit, has, lacks):
    assert has in toolkits()[toolkit].architectures
    assert lacks not in toolkits()[toolkit].architectures


def test_architectures_are_listed_oldest_first():
    assert architectures_of("12.8")[-9:-3] == ("sm_89", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_101")


@pytest.mark.parametrize(
    ("capability", "sentence"),
    [(88, "sm_88 came with CUDA 13.0."), (72, "sm_72 came with CUDA 9.1 and left in CUDA 13.0."), (99, None)],
)
def test_a_finding_names_the_toolkits_that_know_a_gpu(capability, sentence):
    assert toolkits_for(capability) == sentence
