libreader_a_SOURCES += \
	reader/export/chrome.c \
	reader/export/export.c reader/export/export.h \
	reader/export/lanes.c reader/export/lanes.h \
	reader/export/pprof.c \
	reader/export/speedscope.c
