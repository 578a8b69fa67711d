#include "recorder/sources/waits/blocked_call.h"

struct call_reader {
	struct map processes;
};

struct call_reader *call_reader_new(void)
{
	return calloc(1, sizeof(struct call_reader));
}

void call_reader_free(struct call_reader *reader)
{
	free(reader);
}

void call_reader_forget(struct call_reader *reader, uint32_t pid)
{
	map_remove(&reader->processes, pid, 0);
}

void call_reader_explain(struct call_reader *reader, const struct blocked_call *call,
			 struct wait_cause *cause)
{
	(void)reader;
	(void)call;
	*cause = (struct wait_cause){};
}
