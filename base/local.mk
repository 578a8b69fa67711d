libbase_a_SOURCES = \
	base/arena.c base/arena.h \
	base/buffer.c base/buffer.h \
	base/caller.c base/caller.h \
	base/clock.c base/clock.h \
	base/cursor.h \
	base/designated.h \
	base/draft.c base/draft.h \
	base/error.c base/error.h \
	base/file_lock.c base/file_lock.h \
	base/identity.c base/identity.h \
	base/io.c base/io.h \
	base/json.c base/json.h \
	base/library.c base/library.h \
	base/map.c base/map.h \
	base/memstream.h \
	base/nearest.c base/nearest.h \
	base/output.c base/output.h \
	base/parallel.c base/parallel.h \
	base/parking.c base/parking.h \
	base/path_walk.c base/path_walk.h \
	base/place.h \
	base/range.h \
	base/range_sort.c base/range_sort.h \
	base/text.c base/text.h \
	base/time_namespace.h \
	base/units.c base/units.h \
	base/util.h \
	base/vec.c base/vec.h \
	base/word_list.h
