librecorder_a_SOURCES += \
	recorder/runtimes/runtimes.c recorder/runtimes/runtimes.h \
	recorder/runtimes/jvm/blobs.c recorder/runtimes/jvm/blobs.h \
	recorder/runtimes/jvm/code.c recorder/runtimes/jvm/code.h \
	recorder/runtimes/jvm/exits.c recorder/runtimes/jvm/exits.h \
	recorder/runtimes/jvm/interpreter.c recorder/runtimes/jvm/interpreter.h \
	recorder/runtimes/jvm/methods.c recorder/runtimes/jvm/methods.h \
	recorder/runtimes/jvm/names.c recorder/runtimes/jvm/names.h \
	recorder/runtimes/jvm/stubs.c recorder/runtimes/jvm/stubs.h \
	recorder/runtimes/jvm/unloading.c recorder/runtimes/jvm/unloading.h \
	recorder/runtimes/jvm/vm.c recorder/runtimes/jvm/vm.h \
	recorder/runtimes/jvm/jvm.c \
	recorder/runtimes/python/interpreter.c recorder/runtimes/python/interpreter.h \
	recorder/runtimes/python/names.c recorder/runtimes/python/names.h \
	recorder/runtimes/python/parse.c recorder/runtimes/python/parse.h \
	recorder/runtimes/python/placement.c recorder/runtimes/python/placement.h \
	recorder/runtimes/python/python.c recorder/runtimes/python/python.h \
	recorder/runtimes/python/scopes.c recorder/runtimes/python/scopes.h \
	recorder/runtimes/python/remote.c recorder/runtimes/python/remote.h \
	recorder/runtimes/python/remote_symbols.c recorder/runtimes/python/remote_symbols.h
