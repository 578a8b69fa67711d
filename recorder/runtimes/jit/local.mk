librecorder_a_SOURCES += \
	recorder/runtimes/jit/engine.c recorder/runtimes/jit/engine.h \
	recorder/runtimes/jit/frames.c recorder/runtimes/jit/frames.h \
	recorder/runtimes/jit/history.c recorder/runtimes/jit/history.h \
	recorder/runtimes/jit/jit.c \
	recorder/runtimes/jit/log.c recorder/runtimes/jit/log.h \
	recorder/runtimes/jit/nsinfo.c recorder/runtimes/jit/nsinfo.h \
	recorder/runtimes/jit/parse.c recorder/runtimes/jit/parse.h \
	recorder/runtimes/jit/process.c recorder/runtimes/jit/process.h \
	recorder/runtimes/jit/uses.c recorder/runtimes/jit/uses.h
