librecorder_a_SOURCES += \
	recorder/import/binaries.c recorder/import/binaries.h \
	recorder/import/decode.c recorder/import/decode.h \
	recorder/import/deferred.c recorder/import/deferred.h \
	recorder/import/definitions.c recorder/import/definitions.h \
	recorder/import/fields.h \
	recorder/import/header.c recorder/import/header.h \
	recorder/import/import.c recorder/import/import.h \
	recorder/import/kernel.c recorder/import/kernel.h \
	recorder/import/queue.c recorder/import/queue.h \
	recorder/import/relay.c recorder/import/relay.h \
	recorder/import/stream.c recorder/import/stream.h \
	recorder/import/sums.c recorder/import/sums.h
