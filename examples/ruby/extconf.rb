# PKG_CONFIG_PATH=PREFIX/lib/pkgconfig ruby extconf.rb && make && ruby -I. add.rb
require "mkmf"

pkg_config("tensorflow") or abort "pkg-config does not find tensorflow. Set PKG_CONFIG_PATH to PREFIX/lib/pkgconfig."
have_func("TF_Version", "tensorflow/c/c_api.h") or abort "libtensorflow does not link. See mkmf.log."
system("swig", "-ruby", "-o", "tensorflow_wrap.c", File.join(__dir__, "tensorflow.i"), exception: true)

$srcs = ["tensorflow_wrap.c"]
create_makefile("tensorflow")
