libreader_a_SOURCES = \
	reader/archive.c reader/archive.h \
	reader/binaries.c reader/binaries.h \
	reader/cache.c reader/cache.h \
	reader/damage.c reader/damage.h \
	reader/filter.c reader/filter.h \
	reader/functions.c reader/functions.h \
	reader/gaps.c reader/gaps.h \
	reader/info.c reader/info.h \
	reader/input.c reader/input.h \
	reader/interner.c reader/interner.h \
	reader/naming.c reader/naming.h \
	reader/profile.c reader/profile.h \
	reader/replay.c reader/replay.h \
	reader/rewrite.c reader/rewrite.h \
	reader/runs.c reader/runs.h \
	reader/screen.c reader/screen.h \
	reader/script.c reader/script.h \
	reader/shards.c reader/shards.h \
	reader/trace.c reader/trace.h \
	reader/wall.c reader/wall.h \
	reader/report/keys.c reader/report/keys.h \
	reader/report/machine.c \
	reader/report/markers.c \
	reader/report/neighbours.c reader/report/neighbours.h \
	reader/report/report.c reader/report/report.h \
	reader/report/rows.c reader/report/rows.h \
	reader/report/text.c \
	reader/report/tree.c reader/report/tree.h \
	reader/report/view.h \
	reader/report/waits.c \
	reader/bundle/embed.c reader/bundle/embed.h \
	reader/bundle/manifest.c reader/bundle/manifest.h \
	reader/bundle/pack.c reader/bundle/pack.h \
	reader/bundle/sources.c reader/bundle/sources.h \
	reader/bundle/tar.c reader/bundle/tar.h \
	reader/bundle/tar_stream.c reader/bundle/tar_stream.h \
	reader/bundle/unpack.c reader/bundle/unpack.h \
	reader/bundle/vdso.c reader/bundle/vdso.h \
	reader/check/check.c reader/check/check.h \
	reader/check/verify.c reader/check/verify.h \
	reader/diff/advice.c \
	reader/diff/comparison.c reader/diff/comparison.h \
	reader/diff/diff.c reader/diff/diff.h \
	reader/diff/html.c \
	reader/diff/machine.c \
	reader/diff/markers.c \
	reader/diff/modules.c reader/diff/modules.h \
	reader/diff/pairing.c reader/diff/pairing.h \
	reader/diff/paths.c \
	reader/diff/sides.c reader/diff/sides.h \
	reader/diff/stats.c reader/diff/stats.h \
	reader/diff/student.c reader/diff/student.h \
	reader/diff/text.c \
	reader/diff/unseen.c \
	reader/diff/warnings.c \
	reader/marks/histogram.c reader/marks/histogram.h \
	reader/marks/listing.c reader/marks/listing.h \
	reader/marks/print_check.c reader/marks/print_check.h \
	reader/marks/render.c reader/marks/render.h \
	reader/marks/spans.c reader/marks/spans.h \
	reader/marks/summary.c reader/marks/summary.h \
	reader/marks/tracepoint.c reader/marks/tracepoint.h
