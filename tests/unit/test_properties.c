/*
 * Random traces of records, symbols, samples and marks, in several files. All that the writer is
 * given is spelled out as text, and so is all that the decoder finds; the two must be the same.
 */
#include <inttypes.h>
#include <math.h>

#include "base/io.h"
#include "format/decoder.h"
#include "tests/unit/forge.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"

#define FILES 3
#define STEPS 600
#define OBJECTS 8
#define MARKERS 6
#define MOST_ITEMS 5

/* Each kind keeps its order in a file, though the kinds are sorted into chunks. */
enum kind {
	TIMED,
	SYMBOLS,
	SAMPLES,
	MARKS,
	KINDS
};

struct source {
	uint64_t state, time;
	struct arena arena;
	const char *types[MARKERS];
	struct buffer definitions[RECORD_FIRST_TIMED], objects[OBJECTS + 1];
	struct buffer lines[KINDS];
};

static uint64_t below(struct source *source, uint64_t bound)
{
	return random_below(&source->state, bound);
}

static uint64_t wide(struct source *source)
{
	return random_wide(&source->state);
}

/* Often one that has come before, and sometimes too long for its length to fit a byte. */
static const char *text(struct source *source)
{
	size_t len = below(source, below(source, 8) ? 3 : 300);
	char *string = arena_alloc(&source->arena, len + 1);

	for (size_t i = 0; i < len; i++)
		string[i] = (char)(1 + below(source, len < 3 ? 2 : 255));
	return string;
}

static struct strings texts(struct source *source)
{
	struct strings list = { .at = arena_alloc(&source->arena, MOST_ITEMS * sizeof(*list.at)),
				.len = below(source, MOST_ITEMS) };

	vec_each (item, &list)
		*item = text(source);
	return list;
}

static struct cookie cookie(struct source *source)
{
	struct cookie made = { .len = below(source, 2) ? 0 : below(source, COOKIE_MAX + 1) };

	for (size_t i = 0; i < made.len; i++)
		made.bytes[i] = below(source, 256);
	return made;
}

static struct loads loads(struct source *source)
{
	struct load *at = arena_alloc(&source->arena, MOST_ITEMS * sizeof(*at));

	for (size_t i = 0; i < MOST_ITEMS; i++)
		at[i] = (struct load){ .offset = wide(source),
				       .address = wide(source),
				       .size = wide(source) };
	return (struct loads){ .at = at, .len = below(source, MOST_ITEMS) };
}

#define N wide(source)
#define SIGNED ((int64_t)(N ^ -below(source, 2)))
#define S text(source)
#define RUN below(source, MAX_RUN + 1)
#define OBJECT below(source, OBJECTS + 1)
#define COOKIES                                                                                    \
	{                                                                                          \
		.build_id = cookie(source), .content = cookie(source), .code = cookie(source),     \
		.names = cookie(source)                                                            \
	}

static struct record timed_record(struct source *source)
{
	struct record record = { .type = RECORD_FIRST_TIMED, .time = source->time };

	record.type += below(source, RECORD_USAGE + 1 - RECORD_FIRST_TIMED);
	if (record.type == RECORD_MMAP3)
		record.mmap3 = (struct mmap3_record){ .pid = N,
						      .tid = N,
						      .start = N,
						      .length = N,
						      .offset = N,
						      .protection = N,
						      .object = OBJECT,
						      .filename = S,
						      .mtime_ns = SIGNED,
						      .cookies = COOKIES };
	else if (record.type <= RECORD_EXIT)
		record.task = (struct task_record){
			.pid = N, .tid = N, .parent_pid = N, .parent_tid = N, .comm = S, .exec = N
		};
	else if (record.type == RECORD_LOSS)
		record.loss = (struct loss_record){ .kind = N,
						    .event = below(source, MAX_EVENT_ID + 1),
						    .count = N };
	else if (record.type == RECORD_COUNT)
		record.count = (struct count_record){ .run = RUN,
						      .event = below(source, MAX_EVENT_ID + 1),
						      .count = N };
	else if (record.type == RECORD_USAGE)
		record.usage = (struct usage_record){ .run = RUN, .cpu_ns = N, .stolen_ns = N };
	else
		record.run = (struct run_record){
			.run = RUN, .pid = N, .status = N, .user_ns = N, .system_ns = N
		};
	record.from = RUN;
	return record;
}

static void spell_record(struct buffer *out, const struct record *record)
{
	AUTO_FREE char *fields = NULL;
	size_t size;
	struct json json = { .out = open_memstream(&fields, &size) };

	json_object(&json, NULL);
	record_json(&json, record);
	json_end_object(&json);
	fclose(json.out);
	buffer_printf(out, "%s %" PRIu64 " %s\n", record_name(record->type), record->time, fields);
}

static void spell_numbers(struct buffer *out, const uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		buffer_printf(out, "%" PRIx64 " ", numbers[i]);
}

#define SPELL(out, ...)                                                                            \
	spell_numbers(out, (uint64_t[]){ __VA_ARGS__ }, ARRAY_SIZE(((uint64_t[]){ __VA_ARGS__ })))

static void spell_symbol(struct buffer *out, const struct symbol *symbol)
{
	SPELL(out, symbol->object, symbol->range.start, symbol->range.end);
	for (const struct place *at = symbol->places; at < symbol->places + symbol->depth; at++) {
		SPELL(out, at->line);
		buffer_printf(out, "<%s> <%s> <%s>\n", at->function, at->unit, at->file);
	}
}

static void spell_hit(struct buffer *out, uint64_t time, uint32_t event,
		      const struct thread_record *thread)
{
	SPELL(out, time, event, thread->pid, thread->tid, thread->run);
	buffer_printf(out, "<%s> ", thread->comm);
}

static void spell_sample(struct buffer *out, const struct sample *sample)
{
	spell_hit(out, sample->time, sample->event, sample->thread);
	for (size_t i = 0; i < sample->depth; i++)
		SPELL(out, sample->frames[i].offset, frame_tag(&sample->frames[i]));
}

static void spell_value(struct buffer *out, char type, const union mark_value *value)
{
	if (type == TYPE_WIDE) {
		buffer_printf(out, "%La ", value->wide);
	} else if (type == TYPE_STRING) {
		SPELL(out, value->text.len, value->text.is_cut, value->text.is_null);
		buffer_bytes(out, value->text.at, value->text.len);
	} else {
		SPELL(out, value->integer);
	}
}

static void define(struct source *source, struct forge *forge, struct record record)
{
	forge_record(forge, record);
	spell_record(record.type == RECORD_OBJECT ? &source->objects[record.object.id] :
						    &source->definitions[record.type],
		     &record);
}

static void define_markers(struct source *source, struct forge *forge)
{
	for (uint64_t id = 0; id < MARKERS; id++) {
		char *types = arena_alloc(&source->arena, MARK_MAX_FIELDS + 1);

		for (size_t i = below(source, MARK_MAX_FIELDS + 1); i--;)
			types[i] = ALL_TYPES[below(source, strlen(ALL_TYPES))];
		source->types[id] = types;
		define(source, forge,
		       (struct record){ .type = RECORD_EVENT,
					.event = { .id = id,
						   .stream = id,
						   .name = S,
						   .unit = N,
						   .period = N,
						   .frequency = N,
						   .flags = N,
						   .call_graph = N,
						   .stack_bytes = N } });
		define(source, forge,
		       (struct record){ .type = RECORD_MARKER,
					.marker = { .event = id,
						    .kind = N,
						    .format = S,
						    .types = types,
						    .names = S,
						    .counters = S } });
	}
}

static void define_all(struct source *source, struct forge *forge)
{
	const struct record records[] = {
		{ .type = RECORD_HOST,
		  .host = { .name = S, .kernel = S, .machine = S, .cpu_model = S, .cpus = N } },
		{ .type = RECORD_COMMAND,
		  .command = { .argv = texts(source), .directory = S, .producer = S } },
		{ .type = RECORD_CLOCK, .clock = { .name = S, .time = N, .realtime_ns = SIGNED } },
		{ .type = RECORD_STREAM,
		  .stream = { .id = MAX_EVENT_ID,
			      .source = S,
			      .big_endian = N,
			      .pointer_size = N,
			      .long_size = N } },
		{ .type = RECORD_CAVEAT, .caveat = { .event = S, .text = S } },
		{ .type = RECORD_ORIGIN,
		  .origin = { .id = RUN,
			      .file = S,
			      .first_run = RUN,
			      .runs = RUN,
			      .first = N,
			      .last = N,
			      .damaged = N,
			      .unfinished = N,
			      .flags = N,
			      .host = { .name = S,
					.kernel = S,
					.machine = S,
					.cpu_model = S,
					.cpus = N },
			      .command = { .argv = texts(source), .directory = S, .producer = S },
			      .clock = { .name = "", .time = N, .realtime_ns = SIGNED } } },
	};

	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		define(source, forge, records[i]);
	for (uint64_t id = 1; id <= OBJECTS; id++)
		define(source, forge,
		       (struct record){ .type = RECORD_OBJECT,
					.object = { .id = id,
						    .kind = N,
						    .flags = N,
						    .path = S,
						    .identity = { .size = N,
								  .mtime_ns = SIGNED,
								  .cookies = COOKIES },
						    .base = N,
						    .loads = loads(source) } });
	define_markers(source, forge);
}

static void give_symbol(struct source *source, struct forge *forge)
{
	struct place places[MOST_ITEMS];
	uint64_t a = N, b = N;
	struct symbol symbol = { .range = { .start = MIN(a, b), .end = MAX(a, b) },
				 .object = 1 + below(source, OBJECTS),
				 .places = places };

	symbol.depth = 1 + below(source, MOST_ITEMS);
	for (size_t i = 0; i < symbol.depth; i++)
		places[i] = (struct place){ .function = S, .unit = S, .file = S, .line = N };
	forge_symbol(forge, symbol);
	spell_symbol(&source->lines[SYMBOLS], &symbol);
}

static void give_sample(struct source *source, struct forge *forge)
{
	struct thread_record thread = {
		.pid = below(source, 2), .tid = below(source, 2), .comm = S, .run = below(source, 2)
	};
	struct frame frames[MOST_ITEMS];
	struct sample sample = { .time = source->time,
				 .weight = N,
				 .event = below(source, MARKERS),
				 .thread = &thread,
				 .frames = frames };

	sample.depth = below(source, MOST_ITEMS);
	for (size_t i = 0; i < sample.depth; i++)
		frames[i] = (struct frame){ .offset = below(source, 4),
					    .object = OBJECT,
					    .exact = below(source, 2) };
	forge_sample(forge, sample);
	spell_sample(&source->lines[SAMPLES], &sample);
}

/* Of 53 bits, which any machine's long double holds. */
static long double put_wide(struct source *source, struct buffer *body)
{
	uint64_t fraction = (random_next(&source->state) | UINT64_C(1) << 63) >> 11 << 11;
	struct mark_wide made = { .flags = below(source, MARK_WIDE_NAN),
				  .exponent = (int32_t)below(source, 2000) - 1000,
				  .fraction = { fraction >> 32, fraction } };
	long double value = made.flags & MARK_WIDE_INFINITE ?
				    INFINITY :
				    ldexpl((long double)fraction, made.exponent - 64);

	buffer_bytes(body, &made, sizeof(made));
	return made.flags & MARK_WIDE_NEGATIVE ? -value : value;
}

/* Appends a field as a program would write it, and returns what that means. */
static union mark_value put_field(struct source *source, char type, struct buffer *body)
{
	union mark_value value = { .integer = SIGNED };
	uint32_t word = value.integer;

	if (type == TYPE_WIDE) {
		value.wide = put_wide(source, body);
	} else if (type == TYPE_STRING) {
		const char *string = S;

		word = (word & (MARK_STRING_CUT | MARK_STRING_NULL)) | strlen(string);
		value = (union mark_value){ .text = { .at = string,
						      .len = strlen(string),
						      .is_cut = word & MARK_STRING_CUT,
						      .is_null = word & MARK_STRING_NULL } };
		buffer_bytes(body, &word, sizeof(word));
		buffer_bytes(body, string, value.text.len);
		buffer_bytes(body, "pad", -value.text.len % 4);
	} else if (type == TYPE_INT32 || type == TYPE_UINT32) {
		value.integer = type == TYPE_INT32 ? (uint64_t)sign_extend(word, 32) : word;
		buffer_bytes(body, &word, sizeof(word));
	} else {
		buffer_bytes(body, &value.integer, sizeof(value.integer));
	}
	return value;
}

static void give_marks(struct source *source, struct forge *forge)
{
	struct thread_record thread = { .pid = N, .tid = N, .comm = S, .run = RUN };
	size_t count = 1 + below(source, MOST_ITEMS);
	struct forged_hit hits[MOST_ITEMS];

	for (size_t i = 0; i < count; i++) {
		AUTO(buffer_free) struct buffer body = {};
		uint32_t event = below(source, MARKERS);
		const char *types = source->types[event];

		source->time += below(source, 1000);
		spell_hit(&source->lines[MARKS], source->time, event, &thread);
		for (const char *type = types; *type; type++) {
			union mark_value value = put_field(source, *type, &body);

			spell_value(&source->lines[MARKS], *type, &value);
		}
		hits[i] = (struct forged_hit){ .time = source->time,
					       .event = event,
					       .types = types,
					       .body = arena_text(&source->arena, (char *)body.at,
								  body.len),
					       .size = body.len };
	}
	forge_batch(forge, thread, hits, count);
}

static void give_timed(struct source *source, struct forge *forge)
{
	struct record record = timed_record(source);

	forge_record(forge, record);
	spell_record(&source->lines[TIMED], &record);
}

struct reading {
	struct source *source;
	struct buffer definitions[RECORD_FIRST_TIMED]; /* of the segment */
	struct buffer lines[KINDS];
	bool is_stated[OBJECTS + 1]; /* in it */
};

static bool is_same(const struct buffer *a, const struct buffer *b)
{
	return a->len == b->len && (!a->len || memcmp(a->at, b->at, a->len) == 0);
}

static void end_segment(struct reading *reading)
{
	for (size_t type = 0; type < RECORD_FIRST_TIMED; type++) {
		ck_assert_msg(
			is_same(&reading->definitions[type], &reading->source->definitions[type]),
			"definitions of type %zu differ", type);
		buffer_free(&reading->definitions[type]);
	}
	memset(reading->is_stated, 0, sizeof(reading->is_stated));
}

static bool take_chunk(void *context, const struct chunk_header *header, struct error *err)
{
	(void)err;
	if (header->sequence && (header->flags & CHUNK_STARTS_SEGMENT))
		end_segment(context);
	return true;
}

static bool check_stated(const struct reading *reading, uint64_t object, struct error *err)
{
	return object == NO_OBJECT || reading->is_stated[object] ||
	       fail(err, "the segment does not state object %" PRIu64, object);
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	AUTO(buffer_free) struct buffer object = {};
	struct reading *reading = context;

	if (record->type == RECORD_OBJECT) {
		reading->is_stated[record->object.id] = true;
		spell_record(&object, record);
		return is_same(&object, &reading->source->objects[record->object.id]) ||
		       fail(err, "an object differs");
	}
	if (record->type != RECORD_THREAD)
		spell_record(record_is_timed(record) ? &reading->lines[TIMED] :
						       &reading->definitions[record->type],
			     record);
	return record->type != RECORD_MMAP3 || check_stated(reading, record->mmap3.object, err);
}

static bool take_sample(void *context, const struct sample *sample, struct error *err)
{
	struct reading *reading = context;

	spell_sample(&reading->lines[SAMPLES], sample);
	for (size_t i = 0; i < sample->depth; i++)
		if (!check_stated(reading, sample->frames[i].object, err))
			return false;
	return true;
}

static bool take_symbol(void *context, const struct symbol *symbol, struct error *err)
{
	struct reading *reading = context;

	spell_symbol(&reading->lines[SYMBOLS], symbol);
	return check_stated(reading, symbol->object, err);
}

static bool take_damage(void *context, const struct damage *damage, struct error *err)
{
	(void)context;
	return fail(err, "%s", damage->cause);
}

static bool take_mark(void *context, const struct mark *mark, struct error *err)
{
	struct buffer *out = &((struct reading *)context)->lines[MARKS];

	(void)err;
	spell_hit(out, mark->time, mark->event, mark->thread);
	for (size_t i = 0; mark->types[i]; i++)
		spell_value(out, mark->types[i], &mark->values[i]);
	return true;
}

static void check_file(struct source *source, int fd)
{
	struct reading reading = { .source = source };
	const struct visitor visitor = { .context = &reading,
					 .chunk = take_chunk,
					 .record = take_record,
					 .sample = take_sample,
					 .symbol = take_symbol,
					 .damage = take_damage,
					 .mark = take_mark };
	struct decoded result;
	struct error err;

	lseek(fd, 0, SEEK_SET);
	ck_assert_msg(decode_trace(cursor_over(NULL, 0), fd, &visitor, &result, &err), "%s",
		      err.text);
	ck_assert(result.finished && result.segments > 1);
	end_segment(&reading);
	for (enum kind kind = 0; kind < KINDS; kind++) {
		ck_assert_msg(source->lines[kind].len &&
				      is_same(&reading.lines[kind], &source->lines[kind]),
			      "items of kind %d differ", kind);
		buffer_free(&reading.lines[kind]);
		buffer_free(&source->lines[kind]);
	}
}

TEST_LOOP(all_comes_back_and_each_file_of_a_rotation_stands_alone, 9)
{
	static void (*const givers[KINDS])(struct source *,
					   struct forge *) = { give_timed, give_symbol, give_sample,
							       give_marks };
	const enum compression compressions[] = { COMPRESS_NONE, COMPRESS_QUICK, COMPRESS_HARD };
	struct forge forge = forge_start(compressions[_i % 3]);
	struct source source = { .state = _i, .time = 1 };
	struct error err;

	define_all(&source, &forge);
	for (size_t file = 0; file < FILES; file++) {
		for (size_t step = 0; step < STEPS; step++) {
			source.time += below(&source, 200 * NS_PER_MS);
			givers[below(&source, KINDS)](&source, &forge);
			if (!below(&source, 40))
				forge_flush(&forge);
		}
		ck_assert_msg(writer_finish(forge.writer, &err), "%s", err.text);
		check_file(&source, forge.fd);
		close(forge.fd);
		forge.fd = forge_open(NULL, 0);
		ck_assert_msg(writer_restart(forge.writer, forge.fd, &err), "%s", err.text);
	}
	writer_free(forge.writer);
	close(forge.fd);
	for (size_t type = 0; type < RECORD_FIRST_TIMED; type++)
		buffer_free(&source.definitions[type]);
	for (size_t id = 0; id <= OBJECTS; id++)
		buffer_free(&source.objects[id]);
	arena_free(&source.arena);
}
