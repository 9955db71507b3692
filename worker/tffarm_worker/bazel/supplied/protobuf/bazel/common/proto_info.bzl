"""All that the real rules_cc loads of protobuf."""

ProtoInfo = provider(fields = [])
