trtool_SOURCES += \
	cli/help/complete.c \
	cli/help/guide.c cli/help/guide.h \
	cli/help/help.c cli/help/help.h \
	cli/help/manual.c
