import tensorflow as tf
from my_op import scale


def test_each_value_is_multiplied():
    assert scale([[1.0, 2.0], [-3.0, 0.0]], factor=2.5).numpy().tolist() == [[2.5, 5.0], [-7.5, 0.0]]


def test_the_gradient_follows_the_chain_rule():
    x = tf.constant([1.0, 2.0, 3.0])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.reduce_sum(tf.square(scale(x, factor=3.0)))

    # The derivative of (3x)^2 is 18x.
    assert tape.gradient(y, x).numpy().tolist() == [18.0, 36.0, 54.0]
