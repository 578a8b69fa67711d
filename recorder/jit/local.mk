librecorder_a_SOURCES += \
	recorder/jit/history.c recorder/jit/history.h \
	recorder/jit/home.c recorder/jit/home.h \
	recorder/jit/jit.c recorder/jit/jit.h \
	recorder/jit/log.c recorder/jit/log.h \
	recorder/jit/outlooks.c recorder/jit/outlooks.h \
	recorder/jit/parse.c recorder/jit/parse.h \
	recorder/jit/runtime.c recorder/jit/runtime.h \
	recorder/jit/use.c recorder/jit/use.h \
	recorder/jit/uses.c recorder/jit/uses.h
