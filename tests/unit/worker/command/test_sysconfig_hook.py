import pytest

from tffarm_worker.command.sysconfig_hook import only_asks


@pytest.mark.parametrize(
    "program",
    [
        'import tensorflow as tf; print(" ".join(tf.sysconfig.get_compile_flags()))',
        "import tensorflow as tf;print(tf.sysconfig.get_include(), end='')",
        "from __future__ import print_function\nimport tensorflow as tf\nprint(tf.sysconfig.get_link_flags()[1][3:])\n",
        "import tensorflow as tf; print(*tf.sysconfig.get_link_flags()); print(tf.__version__);",
    ],
)
def test_a_line_that_only_prints_tensorflows_flags_is_recognised(program):
    assert only_asks(program)


@pytest.mark.parametrize(
    "program",
    [
        "import tensorflow as tf",
        "import tensorflow as tf; print('it imports')",
        "import tensorflow as tf; print(tf.sysconfig.get_build_info())",
        "import tensorflow as tf; print(tf.__version__); tf.load_op_library('op.so')",
        "import tensorflow as tf, ctypes; print(tf.__version__)",
        "import tensorflow as tf; print(f'{tf.ones(1)}', tf.__version__)",
        "import tensorflow as tf; " + "print(tf.__version__) ; " * 200 + "other",
    ],
)
def test_anything_else_gets_the_real_tensorflow(program):
    assert not only_asks(program)
