#include "libtr/writer.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include "base/io.h"

/* Only a flush ends a segment. And a long chunk of like samples would shrink more than it may. */
#define FLUSH_SAMPLES 2000
#define SOURCE "libtr"

static void free_writer(struct tr_writer *writer)
{
	writer_free(writer->out);
	pool_free(&writer->strings);
	vec_free(&writer->types);
	vec_free(&writer->objects);
	vec_free(&writer->frames);
	vec_free(&writer->stack);
	map_free(&writer->modules);
	map_free(&writer->functions);
	map_free(&writer->frame_by_line);
	map_free(&writer->frame_by_offset);
	free(writer);
}

static bool put_record(struct tr_writer *writer, struct record record)
{
	return writer_record(writer->out, &record, &writer->failure);
}

static bool describe(struct tr_writer *writer, const struct tr_writer_options *options)
{
	struct host_record host = {
		.name = options->host, .kernel = "", .machine = "", .cpu_model = ""
	};
	/* With no time, traces of one epoch are not taken for the pieces of one recording. */
	struct clock_record clock = { .name = "producer", .realtime_ns = options->epoch_ns };
	struct command_record command = { .directory = "",
					  .producer = options->producer ?: SOURCE };
	struct stream_record stream = { .source = SOURCE,
					.big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__,
					.pointer_size = sizeof(void *),
					.long_size = sizeof(long) };
	struct utsname system = {};

	if (!options->host) {
		uname(&system);
		host = (struct host_record){ .name = system.nodename,
					     .kernel = system.release,
					     .machine = system.machine,
					     .cpu_model = "",
					     .cpus = MAX(sysconf(_SC_NPROCESSORS_ONLN), 0) };
	}
	/* The caller's times are those of its own time namespace, not the kernel's. */
	if (!options->epoch_ns)
		clock = (struct clock_record){ .name = "monotonic",
					       .time = clock_ns(CLOCK_MONOTONIC),
					       .realtime_ns = (int64_t)clock_ns(CLOCK_REALTIME) };
	return put_record(writer, (struct record){ .type = RECORD_HOST, .host = host }) &&
	       put_record(writer, (struct record){ .type = RECORD_COMMAND, .command = command }) &&
	       put_record(writer, (struct record){ .type = RECORD_CLOCK, .clock = clock }) &&
	       put_record(writer, (struct record){ .type = RECORD_STREAM, .stream = stream });
}

static bool start(struct tr_writer *writer, int fd, const struct tr_writer_options *theirs)
{
	struct tr_writer_options options;
	int flags = fcntl(fd, F_GETFL);

	if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
		return fail(&writer->failure, "descriptor %d is not open for writing", fd);
	if (!take_sized(&options, sizeof(options), SIZE_THROUGH(struct tr_writer_options, epoch_ns),
			theirs, &writer->failure))
		return false;
	writer->out = writer_new(fd, COMPRESS_QUICK);
	return writer->out ? describe(writer, &options) : fail_memory(&writer->failure);
}

struct tr_writer *tr_writer_open(int fd, const struct tr_writer_options *options,
				 struct tr_error *error)
{
	struct tr_writer *writer = calloc(1, sizeof(*writer));

	if (!writer) {
		give_error(error, &(struct error){ .text = "out of memory" });
		return NULL;
	}
	if (start(writer, fd, options))
		return writer;
	give_error(error, &writer->failure);
	free_writer(writer);
	return NULL;
}

int tr_writer_close(struct tr_writer *writer, struct tr_error *error)
{
	bool done;

	if (!writer)
		return 0;
	done = writer_is_sound(writer) && writer_finish(writer->out, &writer->failure);
	writer_answer(writer, done, &writer->failure, error);
	free_writer(writer);
	return done ? 0 : -1;
}

static bool add_type(struct tr_writer *writer, const char *name, uint32_t unit, uint64_t period,
		     struct error *err)
{
	struct written_type type = { .period = period };
	struct event_record event = { .id = writer->types.len,
				      .name = name,
				      .unit = unit == TR_UNIT_NS    ? UNIT_NS :
					      unit == TR_UNIT_BYTES ? UNIT_BYTES :
								      UNIT_COUNT,
				      .period = period,
				      .call_graph = CALL_GRAPH_FP };

	if (!name || !*name)
		return fail(err, "a type of sample needs a name");
	if (unit > TR_UNIT_BYTES)
		return fail(err, "%u is not a unit", unit);
	if (event.id > MAX_EVENT_ID)
		return fail(err, "a trace holds at most %d types of sample", MAX_EVENT_ID + 1);
	type.name = pool_string(&writer->strings, name);
	vec_each (other, &writer->types)
		if (other->name == type.name)
			return fail(err, "there is a type called %s already", name);
	if (!type.name || !vec_push(&writer->types, type))
		return fail_memory(&writer->failure);
	return put_record(writer, (struct record){ .type = RECORD_EVENT, .event = event });
}

uint32_t tr_writer_type(struct tr_writer *writer, const char *name, uint32_t unit, uint64_t period,
			struct tr_error *error)
{
	struct error err;
	bool done = writer_is_sound(writer) && add_type(writer, name, unit, period, &err);

	return writer_answer(writer, done, &err, error) ? writer->types.len : 0;
}

static bool check_moment(const struct tr_writer *writer, uint32_t type, uint64_t time,
			 struct error *err)
{
	if (!type || type > writer->types.len)
		return fail(err, "%u is not the id of a type of sample", type);
	return time || fail(err, "a time must be above 0, which means that it is not known");
}

static bool check_sample(const struct tr_writer *writer, const struct tr_sample *sample,
			 struct error *err)
{
	if (!check_moment(writer, sample->type, sample->time_ns, err))
		return false;
	if (!sample->weight && !writer->types.at[sample->type - 1].period)
		return fail(err, "a sample needs a weight, as its type has no period");
	if (sample->flags & ~TR_STACK_CUT)
		return fail(err, "a flag is set that libtr %s is too old to know", tr_version());
	if (sample->depth > MAX_STACK_DEPTH)
		return fail(err, "a stack is over the limit of %d frames", MAX_STACK_DEPTH);
	if (sample->depth && !sample->frames)
		return fail(err, "a sample has a depth, but no frames");
	for (size_t i = 0; i < sample->depth; i++)
		if (!sample->frames[i] || sample->frames[i] > writer->frames.len)
			return fail(err, "%u is not the id of a frame", sample->frames[i]);
	return true;
}

/* A segment decodes alone, so each has the names that it uses. */
static bool state_name(struct tr_writer *writer, struct written_frame *known)
{
	uint64_t offset = known->frame.offset;
	struct symbol symbol = { .range = range_of(offset, 1),
				 .object = known->frame.object,
				 .places = &known->place,
				 .depth = 1 };

	if (!known->place.function || known->stated_in == writer_segment(writer->out))
		return true;
	known->stated_in = writer_segment(writer->out);
	return writer_symbol(writer->out, &symbol, &writer->failure);
}

static bool flush(struct tr_writer *writer)
{
	writer->unflushed = 0;
	return writer_flush(writer->out, &writer->failure);
}

static bool put_sample(struct tr_writer *writer, const struct tr_sample *given)
{
	struct thread_record thread = { .pid = given->pid,
					.tid = given->tid,
					.comm = given->comm ?: "" };
	struct sample sample = {
		.time = given->time_ns,
		.weight = given->weight ?: writer->types.at[given->type - 1].period,
		.event = given->type - 1,
		.cpu = given->cpu,
		.end = given->flags & TR_STACK_CUT ? STACK_CUT_OTHER : STACK_WHOLE,
		.thread = &thread,
		.depth = given->depth,
	};

	if (!vec_extend(&writer->stack, sample.depth + 1))
		return fail_memory(&writer->failure);
	for (size_t i = 0; i < sample.depth; i++) {
		struct written_frame *known = &writer->frames.at[given->frames[i] - 1];

		writer->stack.at[sample.depth - 1 - i] = known->frame;
		if (!state_name(writer, known))
			return false;
	}
	sample.frames = writer->stack.at;
	if (!writer_sample(writer->out, &sample, &writer->failure))
		return false;
	return (++writer->unflushed < FLUSH_SAMPLES && !writer_is_full(writer->out)) ||
	       flush(writer);
}

int tr_writer_sample(struct tr_writer *writer, const struct tr_sample *sample,
		     struct tr_error *error)
{
	struct tr_sample ours;
	struct error err;
	bool done = writer_is_sound(writer) &&
		    take_sized(&ours, sizeof(ours), SIZE_THROUGH(struct tr_sample, flags), sample,
			       &err) &&
		    check_sample(writer, &ours, &err) && put_sample(writer, &ours);

	return writer_answer(writer, done, &err, error) ? 0 : -1;
}

int tr_writer_lost(struct tr_writer *writer, uint32_t type, uint64_t time_ns, uint64_t count,
		   struct tr_error *error)
{
	struct record record = {
		.type = RECORD_LOSS,
		.time = time_ns,
		.loss = { .kind = LOSS_SAMPLES, .event = type - 1, .count = count }
	};
	struct error err;
	bool done = writer_is_sound(writer) && check_moment(writer, type, time_ns, &err) &&
		    put_record(writer, record) && (!writer_is_full(writer->out) || flush(writer));

	return writer_answer(writer, done, &err, error) ? 0 : -1;
}

int tr_writer_flush(struct tr_writer *writer, struct tr_error *error)
{
	bool done = writer_is_sound(writer) && flush(writer);

	return writer_answer(writer, done, &writer->failure, error) ? 0 : -1;
}
