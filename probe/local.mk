libprobe_a_SOURCES = \
	probe/btf.c \
	probe/fetcher.c probe/fetcher.h \
	probe/operand.c probe/operand.h \
	probe/request.c probe/request.h \
	probe/return_type.c probe/return_type.h \
	probe/scan.c probe/scan.h \
	probe/site.c probe/site.h \
	probe/tracefs.c probe/tracefs.h \
	probe/cache/define.c probe/cache/define.h \
	probe/cache/fetch.c probe/cache/fetch.h \
	probe/cache/index.c probe/cache/index.h \
	probe/cache/lookup.c probe/cache/lookup.h \
	probe/cache/providers.c probe/cache/providers.h \
	probe/cache/saved.c probe/cache/saved.h \
	probe/cache/survey.c probe/cache/survey.h \
	probe/cache/table.c probe/cache/table.h \
	probe/cache/upkeep.c probe/cache/upkeep.h \
	probe/plan/choose.c probe/plan/choose.h \
	probe/plan/choose_function.c \
	probe/plan/choose_name.c \
	probe/plan/chooser.c probe/plan/chooser.h \
	probe/plan/command_files.c probe/plan/command_files.h \
	probe/plan/plan.c probe/plan/plan.h \
	probe/plan/points.c probe/plan/points.h
