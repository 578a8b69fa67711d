libreader_a_SOURCES += \
	reader/annotate/annotate.c reader/annotate/annotate.h \
	reader/annotate/annotation.c reader/annotate/annotation.h \
	reader/annotate/choice.c reader/annotate/choice.h \
	reader/annotate/code.c reader/annotate/code.h \
	reader/annotate/json.c reader/annotate/json.h \
	reader/annotate/layout.c reader/annotate/layout.h \
	reader/annotate/objdump.c reader/annotate/objdump.h \
	reader/annotate/page.c reader/annotate/page.h \
	reader/annotate/source_file.c reader/annotate/source_file.h
