libprobe_a_SOURCES = \
	probe/assembler.c probe/assembler.h \
	probe/fetcher.c probe/fetcher.h \
	probe/libbpf.h \
	probe/operand.c probe/operand.h \
	probe/request.c probe/request.h \
	probe/return_type.c probe/return_type.h \
	probe/scan.c probe/scan.h \
	probe/site.c probe/site.h \
	probe/tracefs.c probe/tracefs.h \
	probe/cache/cache.c probe/cache/cache.h \
	probe/cache/define.c \
	probe/cache/index.c probe/cache/index.h \
	probe/cache/providers.c probe/cache/providers.h \
	probe/cache/saved.c probe/cache/saved.h \
	probe/cache/table.c probe/cache/table.h \
	probe/plan/command_files.c probe/plan/command_files.h \
	probe/plan/finder.c \
	probe/plan/hit.c probe/plan/hit.h \
	probe/plan/plan.h \
	probe/plan/points.c probe/plan/points.h
