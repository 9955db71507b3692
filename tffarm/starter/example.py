from my_op import scale

print(scale([1.0, 2.0, 3.0], factor=2.0))
