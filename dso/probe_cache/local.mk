libdso_a_SOURCES += \
	dso/probe_cache/define.c dso/probe_cache/define.h \
	dso/probe_cache/fetch.c dso/probe_cache/fetch.h \
	dso/probe_cache/index.c dso/probe_cache/index.h \
	dso/probe_cache/lookup.c dso/probe_cache/lookup.h \
	dso/probe_cache/providers.c dso/probe_cache/providers.h \
	dso/probe_cache/saved.c dso/probe_cache/saved.h \
	dso/probe_cache/survey.c dso/probe_cache/survey.h \
	dso/probe_cache/table.c dso/probe_cache/table.h \
	dso/probe_cache/upkeep.c dso/probe_cache/upkeep.h
