EXTRA_DIST += spec/bundle.md spec/container.md spec/markers.md spec/vectors
EXTRA_DIST += spec/marker-vectors spec/reader.py spec/events.py
EXTRA_DIST += spec/probe-cache.md
