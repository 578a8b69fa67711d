librecorder_a_SOURCES += \
	recorder/runtimes/runtimes.c recorder/runtimes/runtimes.h \
	recorder/runtimes/python/interpreter.c recorder/runtimes/python/interpreter.h \
	recorder/runtimes/python/names.c recorder/runtimes/python/names.h \
	recorder/runtimes/python/parse.c recorder/runtimes/python/parse.h \
	recorder/runtimes/python/placement.c recorder/runtimes/python/placement.h \
	recorder/runtimes/python/python.c recorder/runtimes/python/python.h \
	recorder/runtimes/python/scopes.c recorder/runtimes/python/scopes.h \
	recorder/runtimes/python/remote.c recorder/runtimes/python/remote.h \
	recorder/runtimes/python/remote_symbols.c recorder/runtimes/python/remote_symbols.h
