"""All that Skylib, platforms and most other modules load of rules_license."""

def license(name, visibility = ["//visibility:public"], **_metadata):
    native.filegroup(name = name, applicable_licenses = [], visibility = visibility)
