"""Content-addressed blobs: source trees and artifacts."""
