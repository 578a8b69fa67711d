libreader_a_SOURCES += \
	reader/merge/copy.c reader/merge/copy.h \
	reader/merge/definitions.c \
	reader/merge/marks.c reader/merge/marks.h \
	reader/merge/merge.c reader/merge/merge.h \
	reader/merge/origins.c \
	reader/merge/plan.c reader/merge/plan.h
