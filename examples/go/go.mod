// PKG_CONFIG_PATH=PREFIX/lib/pkgconfig CGO_ENABLED=1 go build && ./roots
module roots

go 1.19
