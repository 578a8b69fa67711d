trtool_SOURCES += \
	cli/listing/events.c cli/listing/events.h \
	cli/listing/probe_cache.c cli/listing/probe_cache.h \
	cli/listing/sites.c cli/listing/sites.h
