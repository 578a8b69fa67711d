/* Holds libtr to what its header promises, and leaves written.dat. Link it with -no-pie. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tr/trace.h>
#include <unistd.h>

#define SAMPLES 120000
#define STEP_NS 1000000

#define EXPECT(truth) expect(truth, __LINE__)
#define REFUSED(truth, words) EXPECT((truth) && strstr(error.text, words))

static struct tr_error error;

static void expect(int holds, int line)
{
	if (holds)
		return;
	fprintf(stderr, "line %d; the last error was: %s\n", line, error.text);
	exit(1);
}

static void refuse_definitions(struct tr_writer *writer, uint32_t binary)
{
	REFUSED(!tr_writer_type(writer, "cpu-clock", TR_UNIT_NS, 1, &error), "already");
	REFUSED(!tr_writer_type(writer, "x", 9, 1, &error), "not a unit");
	REFUSED(!tr_writer_function(writer, "m", NULL, NULL, 0, &error), "needs a name");
	REFUSED(!tr_writer_binary(writer, "absent", &error), "absent: No such file");
	REFUSED(!tr_writer_binary(writer, "/dev/null", &error), "not a regular file");
	REFUSED(!tr_writer_address(writer, binary, 1, &error), "no code at 0x1");
	REFUSED(!tr_writer_address(writer, 99, 1, &error), "not the id of a binary");
	EXPECT(!tr_writer_address(writer, 99, 1, NULL));
}

static void refuse_samples(struct tr_writer *writer, struct tr_sample good)
{
	struct {
		struct tr_sample sample;
		uint64_t later;
	} newer = { good, 1 };
	struct tr_sample bad[] = { good, good, good, good, good };
	const char *words[] = { "sizeof", "above 0", "type of sample", "id of a frame", "flag" };

	bad[0].size = 0;
	bad[1].time_ns = 0;
	bad[2].type = 7;
	bad[3].frames = (uint32_t[]){ 1, 99 };
	bad[4].flags = 2;
	for (size_t i = 0; i < sizeof(bad) / sizeof(*bad); i++)
		REFUSED(tr_writer_sample(writer, &bad[i], &error) == -1, words[i]);
	newer.sample.size = sizeof(newer);
	REFUSED(tr_writer_sample(writer, &newer.sample, &error) == -1, "too old");
	newer.later = 0;
	newer.sample.flags = TR_STACK_CUT;
	EXPECT(tr_writer_sample(writer, &newer.sample, &error) == 0);
}

static void write_trace(int fd)
{
	struct tr_writer_options options = { sizeof(options), "contract 1", "far", 1000 };
	struct tr_writer *writer = tr_writer_open(fd, &options, &error);
	uint32_t type = tr_writer_type(writer, "cpu-clock", TR_UNIT_NS, STEP_NS, &error);
	uint32_t self = tr_writer_binary(writer, "/proc/self/exe", &error);
	uint32_t frames[] = { tr_writer_function(writer, "game", "draw", "ui.lua", 12, &error),
			      tr_writer_address(writer, self, (uintptr_t)write_trace, &error) };
	struct tr_sample sample = { sizeof(sample), frames, "app", 1, .type = type, .depth = 2 };

	EXPECT(frames[0] == tr_writer_function(writer, "game", "draw", "ui.lua", 12, &error));
	EXPECT(frames[0] != tr_writer_function(writer, "game", "draw", "ui.lua", 13, &error));
	refuse_definitions(writer, self);
	refuse_samples(writer, sample);
	/* Backwards, and over several segments. */
	for (uint64_t left = SAMPLES - 1; left; left--) {
		sample.time_ns = left * STEP_NS;
		EXPECT(tr_writer_sample(writer, &sample, &error) == 0);
	}
	EXPECT(tr_writer_lost(writer, type, 5, 3, &error) == 0);
	EXPECT(tr_writer_close(writer, &error) == 0);
}

struct seen {
	uint64_t count, time;
	const struct tr_frame *leaf;
};

static int see(void *context, const struct tr_event *event)
{
	struct seen *seen = context;

	EXPECT(event->time_ns > seen->time && event->depth == 2 && !tr_event_frame(event, 2));
	EXPECT(event->flags == (seen->count ? 0 : TR_STACK_CUT) && !strcmp(event->host, "far"));
	EXPECT(!seen->leaf || seen->leaf == tr_event_frame(event, 0));
	*seen = (struct seen){ seen->count + 1, event->time_ns, tr_event_frame(event, 0) };
	return 0;
}

static int walk_within(void *reader, const struct tr_event *event)
{
	(void)event;
	REFUSED(tr_reader_walk(reader, see, NULL, &error) == -1, "within another");
	return -5;
}

static void read_trace(void)
{
	struct tr_reader *reader = tr_reader_open("written.dat", NULL, &error);
	struct seen seen = { 0 };

	EXPECT(reader && tr_reader_summary(reader)->epoch_ns == 1000);
	EXPECT(tr_reader_walk(reader, walk_within, reader, &error) == 1);
	EXPECT(tr_reader_walk(reader, see, &seen, &error) == 0 && seen.count == SAMPLES);
	EXPECT(!strcmp(seen.leaf->file, "ui.lua") && seen.leaf->line == 12);
	tr_reader_close(reader);
}

static void fill_disk(int fd)
{
	struct tr_writer *writer = tr_writer_open(fd, NULL, &error);

	REFUSED(tr_writer_flush(writer, &error) == -1, "No space");
	REFUSED(!tr_writer_type(writer, "x", TR_UNIT_NS, 1, &error), "No space");
	REFUSED(tr_writer_close(writer, &error) == -1, "No space");
}

int main(void)
{
	write_trace(creat("written.dat", 0600));
	read_trace();
	fill_disk(open("/dev/full", O_WRONLY));
	REFUSED(!tr_writer_open(-1, NULL, &error), "not open for writing");
	REFUSED(!tr_reader_open("absent", NULL, &error), "absent: No such file");
	REFUSED(!tr_reader_open("written.dat", &(struct tr_reader_options){ 0 }, &error), "sizeof");
	return 0;
}
