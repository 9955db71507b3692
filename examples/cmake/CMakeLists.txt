# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(multiply CXX)

find_package(TensorFlow 2 REQUIRED)

add_executable(multiply multiply.cc)
target_link_libraries(multiply PRIVATE TensorFlow::tensorflow_cc)
