"""What a recipe works with: the build's context, its log and its shell in a sandbox."""
