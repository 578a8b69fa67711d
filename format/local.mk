libformat_a_SOURCES = \
	format/attributes.h \
	format/callees.c format/callees.h \
	format/chunk.c format/chunk.h \
	format/chunk_sink.c format/chunk_sink.h \
	format/chunk_source.c format/chunk_source.h \
	format/columns.c format/columns.h \
	format/cpu_time.h \
	format/decoder.c format/decoder.h \
	format/heap.h format/heap_breaks.c format/heap_breaks.h \
	format/index.c format/index.h \
	format/mark_batch.h \
	format/mark_format.c format/mark_format.h \
	format/mark_memory.h \
	format/marks.c format/marks.h \
	format/record.c format/record.h \
	format/sample.h \
	format/symbols.c format/symbols.h \
	format/wait_table.c format/wait_table.h \
	format/waits.h \
	format/writer.c format/writer.h
