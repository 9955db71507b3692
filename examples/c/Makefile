# PKG_CONFIG_PATH=PREFIX/lib/pkgconfig make
run_op: run_op.c
	$(CC) $(CFLAGS) $< $(shell pkg-config --cflags --libs tensorflow) -o $@
