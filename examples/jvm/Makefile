# JAVA_HOME=JDK PKG_CONFIG_PATH=PREFIX/lib/pkgconfig make run
JNI = -I$(JAVA_HOME)/include -I$(JAVA_HOME)/include/linux

run: libsoftmax.so
	$(JAVA_HOME)/bin/java -Djava.library.path=. Softmax

libsoftmax.so: softmax.c Softmax.h
	$(CC) $(CFLAGS) -shared -fPIC $(JNI) $< $(shell pkg-config --cflags --libs tensorflow) -o $@

Softmax.h: Softmax.java
	$(JAVA_HOME)/bin/javac -h . $<

.PHONY: run
