#include "format/record.h"

#include <inttypes.h>

#include "format/sample.h"

enum field_kind {
	FIELD_UINT,
	FIELD_SINT,
	FIELD_STRING,
	FIELD_STRINGS,
	FIELD_COOKIES,
	FIELD_LOADS,
	FIELD_STACK,
	/* These are last in their records, and left out if empty. */
	FIELD_ATTRIBUTES,
	FIELD_LAST_STRING,
};

struct field {
	const char *name;
	size_t offset;
	enum field_kind kind;
	uint64_t limit; /* for FIELD_UINT; 0 if there is none */
};

#define MOST_FIELDS 19

struct record_layout {
	const char *name;
	struct field fields[MOST_FIELDS + 1];
};

/* clang-format off */
#define FIELD(k, group, n, l) \
	{ .name = #n, .offset = offsetof(struct record, group.n), .kind = (k), .limit = (l) }
#define UINT(group, name)	FIELD(FIELD_UINT, group, name, 0)
#define ID(group, name, limit)	FIELD(FIELD_UINT, group, name, limit)
#define SINT(group, name)	FIELD(FIELD_SINT, group, name, 0)
#define STRING(group, name)	FIELD(FIELD_STRING, group, name, 0)
#define FROM \
	{ .name = "origin", .offset = offsetof(struct record, from), .limit = MAX_RUN }

/* A released layout may gain fields at its end, and change in no other way. */
static const struct record_layout layouts[] = {
	[RECORD_HOST] = { .name = "host", .fields = {
		STRING(host, name), STRING(host, kernel), STRING(host, machine),
		STRING(host, cpu_model), UINT(host, cpus) } },
	[RECORD_COMMAND] = { .name = "command", .fields = {
		FIELD(FIELD_STRINGS, command, argv, 0), STRING(command, directory),
		STRING(command, producer) } },
	[RECORD_CLOCK] = { .name = "clock", .fields = {
		STRING(clock, name), UINT(clock, time), SINT(clock, realtime_ns) } },
	[RECORD_STREAM] = { .name = "stream", .fields = {
		ID(stream, id, MAX_EVENT_ID), STRING(stream, source), UINT(stream, big_endian),
		UINT(stream, pointer_size), UINT(stream, long_size) } },
	[RECORD_EVENT] = { .name = "event", .fields = {
		ID(event, id, MAX_EVENT_ID), ID(event, stream, MAX_EVENT_ID), STRING(event, name),
		UINT(event, unit), UINT(event, period), UINT(event, frequency), UINT(event, flags),
		UINT(event, call_graph), UINT(event, stack_bytes),
		FIELD(FIELD_ATTRIBUTES, event, attributes, 0) } },
	[RECORD_OBJECT] = { .name = "object", .fields = {
		ID(object, id, MAX_OBJECT_ID), UINT(object, kind), UINT(object, flags),
		STRING(object, path), UINT(object.identity, size), SINT(object.identity, mtime_ns),
		FIELD(FIELD_COOKIES, object.identity, cookies, 0), UINT(object, base),
		FIELD(FIELD_LOADS, object, loads, 0) } },
	[RECORD_THREAD] = { .name = "thread", .fields = {
		ID(thread, id, MAX_THREAD_ID), UINT(thread, pid), UINT(thread, tid),
		STRING(thread, comm), ID(thread, run, MAX_RUN),
		FIELD(FIELD_LAST_STRING, thread, command, 0) } },
	[RECORD_MARKER] = { .name = "marker", .fields = {
		ID(marker, event, MAX_EVENT_ID), UINT(marker, kind), STRING(marker, format),
		STRING(marker, types), STRING(marker, names), STRING(marker, counters) } },
	[RECORD_CAVEAT] = { .name = "caveat", .fields = {
		STRING(caveat, event), STRING(caveat, text) } },
	[RECORD_ORIGIN] = { .name = "origin", .fields = {
		ID(origin, id, MAX_RUN), STRING(origin, file), ID(origin, first_run, MAX_RUN),
		ID(origin, runs, MAX_RUN + 1), UINT(origin, first), UINT(origin, last),
		UINT(origin, damaged), UINT(origin, unfinished), UINT(origin, flags),
		STRING(origin.host, name), STRING(origin.host, kernel), STRING(origin.host, machine),
		STRING(origin.host, cpu_model), UINT(origin.host, cpus),
		FIELD(FIELD_STRINGS, origin.command, argv, 0), STRING(origin.command, directory),
		STRING(origin.command, producer), UINT(origin.clock, time),
		SINT(origin.clock, realtime_ns) } },
	[RECORD_WAKER] = { .name = "waker", .fields = {
		ID(waker, id, MAX_WAIT_ID), UINT(waker, kind), UINT(waker, pid), UINT(waker, tid),
		STRING(waker, comm), UINT(waker.stack, end), FIELD(FIELD_STACK, waker, stack, 0),
		FIELD(FIELD_LAST_STRING, waker, function, 0) } },
	[RECORD_LOCK] = { .name = "lock", .fields = {
		ID(lock, id, MAX_WAIT_ID), UINT(lock, kind), STRING(lock, name), UINT(lock, address),
		ID(lock, object, MAX_OBJECT_ID), UINT(lock, file_address), UINT(lock.stack, end),
		FIELD(FIELD_STACK, lock, stack, 0) } },
	[RECORD_MMAP3] = { .name = "mmap3", .fields = {
		UINT(mmap3, pid), UINT(mmap3, tid), UINT(mmap3, start), UINT(mmap3, length),
		UINT(mmap3, offset), UINT(mmap3, protection), ID(mmap3, object, MAX_OBJECT_ID),
		STRING(mmap3, filename), SINT(mmap3, mtime_ns),
		FIELD(FIELD_COOKIES, mmap3, cookies, 0), FROM } },
	[RECORD_FORK] = { .name = "fork", .fields = {
		UINT(task, pid), UINT(task, tid), UINT(task, parent_pid), UINT(task, parent_tid),
		FROM } },
	[RECORD_COMM] = { .name = "comm", .fields = {
		UINT(task, pid), UINT(task, tid), STRING(task, comm), UINT(task, exec), FROM,
		FIELD(FIELD_LAST_STRING, task, command, 0) } },
	[RECORD_EXIT] = { .name = "exit", .fields = {
		UINT(task, pid), UINT(task, tid), FROM } },
	[RECORD_LOSS] = { .name = "loss", .fields = {
		UINT(loss, kind), ID(loss, event, MAX_EVENT_ID), UINT(loss, count) } },
	[RECORD_RUN_START] = { .name = "run-start", .fields = {
		ID(run, run, MAX_RUN), UINT(run, pid) } },
	[RECORD_RUN_END] = { .name = "run-end", .fields = {
		ID(run, run, MAX_RUN), UINT(run, status), UINT(run, user_ns),
		UINT(run, system_ns) } },
	[RECORD_COUNT] = { .name = "count", .fields = {
		ID(count, run, MAX_RUN), ID(count, event, MAX_EVENT_ID), UINT(count, count) } },
	[RECORD_USAGE] = { .name = "usage", .fields = {
		ID(usage, run, MAX_RUN), UINT(usage, cpu_ns), UINT(usage, stolen_ns) } },
	[RECORD_RESIDENT] = { .name = "resident", .fields = {
		ID(resident, run, MAX_RUN), UINT(resident, pid), UINT(resident, bytes),
		UINT(resident, peak_bytes) } },
};
/* clang-format on */

/* The position in this table, counted from 1, is a cookie's kind in the file. */
static const struct {
	const char *name;
	size_t offset;
} cookie_kinds[] = {
	{ .name = "build_id", .offset = offsetof(struct cookies, build_id) },
	{ .name = "content", .offset = offsetof(struct cookies, content) },
	{ .name = "code", .offset = offsetof(struct cookies, code) },
	{ .name = "names", .offset = offsetof(struct cookies, names) },
};

static void *member(const void *structure, size_t offset)
{
	return (char *)structure + offset;
}

const char *record_name(enum record_type type)
{
	return layouts[type].name;
}

const char *sampler_name(enum sampler sampler)
{
	static const char *const names[SAMPLER_COUNT] = { [SAMPLER_UNTOLD] = "unknown",
							  [SAMPLER_PERF] = "perf",
							  [SAMPLER_AGENT] = "agent",
							  [SAMPLER_PTRACE] = "ptrace" };

	return names[sampler];
}

const char *waker_kind_name(enum waker_kind kind)
{
	static const char *const names[WAKER_KIND_COUNT] = {
		[WAKER_UNTOLD] = "unknown",  [WAKER_THREAD] = "thread",
		[WAKER_HOLDER] = "holder",   [WAKER_CHILD] = "child",
		[WAKER_TIMER] = "timer",     [WAKER_DISK] = "disk",
		[WAKER_NETWORK] = "network", [WAKER_INTERRUPT] = "interrupt",
		[WAKER_OUTSIDE] = "outside",
	};

	return names[kind];
}

const char *attribute_name(enum attribute kind)
{
	static const char *const names[ATTRIBUTE_COUNT] = {
		[ATTRIBUTE_STATE] = "state",   [ATTRIBUTE_SAMPLER] = "sampler",
		[ATTRIBUTE_CHANGE] = "change", [ATTRIBUTE_BLOCK] = "block",
		[ATTRIBUTE_SIZE] = "size",     [ATTRIBUTE_WAKER] = "waker",
		[ATTRIBUTE_LOCK] = "lock",     [ATTRIBUTE_WAIT] = "wait",
	};

	return names[kind];
}

static void encode_attributes(struct buffer *out, const struct attributes *attributes)
{
	if (attributes->present)
		buffer_uint(out, __builtin_popcount(attributes->present));
	for (enum attribute kind = 0; kind < ATTRIBUTE_COUNT; kind++) {
		if (attributes_have(attributes, kind)) {
			buffer_uint(out, kind);
			buffer_uint(out, attributes->values[kind]);
		}
	}
}

static void encode_cookies(struct buffer *out, const struct cookies *cookies)
{
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(cookie_kinds); i++)
		count += ((struct cookie *)member(cookies, cookie_kinds[i].offset))->len > 0;
	buffer_uint(out, count);
	for (size_t i = 0; i < ARRAY_SIZE(cookie_kinds); i++) {
		const struct cookie *cookie = member(cookies, cookie_kinds[i].offset);

		if (cookie->len) {
			buffer_uint(out, i + 1);
			buffer_blob(out, cookie->bytes, cookie->len);
		}
	}
}

static void encode_frames(struct buffer *out, const struct stack_record *stack)
{
	buffer_uint(out, stack->depth);
	for (size_t i = 0; i < stack->depth; i++) {
		buffer_uint(out, frame_tag(&stack->frames[i]));
		buffer_uint(out, stack->frames[i].offset);
	}
}

static bool is_left_out(enum field_kind kind, const void *value)
{
	return kind == FIELD_LAST_STRING && !*(*(const char *const *)value ?: "");
}

static void encode_field(struct buffer *out, enum field_kind kind, const void *value)
{
	const struct strings *strings = value;
	const struct loads *loads = value;

	switch (kind) {
	case FIELD_UINT:
		buffer_uint(out, *(const uint64_t *)value);
		break;
	case FIELD_SINT:
		buffer_sint(out, *(const int64_t *)value);
		break;
	case FIELD_STRING:
	case FIELD_LAST_STRING:
		if (!is_left_out(kind, value))
			string_encode(out, *(const char *const *)value);
		break;
	case FIELD_STACK:
		encode_frames(out, value);
		break;
	case FIELD_STRINGS:
		buffer_uint(out, strings->len);
		vec_each (string, strings)
			string_encode(out, *string);
		break;
	case FIELD_ATTRIBUTES:
		encode_attributes(out, value);
		break;
	case FIELD_COOKIES:
		encode_cookies(out, value);
		break;
	case FIELD_LOADS:
		buffer_uint(out, loads->len);
		vec_each (load, loads) {
			buffer_uint(out, load->offset);
			buffer_uint(out, load->address);
			buffer_uint(out, load->size);
		}
		break;
	}
}

static bool is_known(uint64_t type)
{
	return type < ARRAY_SIZE(layouts) && layouts[type].name;
}

bool record_check(const struct record *record, struct error *err)
{
	if (!is_known(record->type))
		return fail(err, "record type %u is not known", record->type);
	for (const struct field *field = layouts[record->type].fields; field->name; field++)
		if (field->limit && *(uint64_t *)member(record, field->offset) > field->limit)
			return fail(err, "%s record: %s is over the limit of %" PRIu64,
				    record_name(record->type), field->name, field->limit);
	return true;
}

void record_encode(struct buffer *out, const struct record *record)
{
	AUTO(buffer_free) struct buffer body = {};

	if (record_is_timed(record))
		buffer_uint(&body, record->time);
	for (const struct field *field = layouts[record->type].fields; field->name; field++)
		encode_field(&body, field->kind, member(record, field->offset));
	buffer_uint(out, record->type);
	buffer_nest(out, &body);
}

const char *string_decode(struct cursor *in, struct arena *arena)
{
	struct cursor text = cursor_blob(in);

	if (text.left <= MAX_STRING)
		return arena_text(arena, (const char *)text.at, text.left);
	cursor_spoil(in);
	return "";
}

static bool decode_string(struct cursor *in, struct arena *arena, const char **value)
{
	return (*value = string_decode(in, arena));
}

static bool decode_strings(struct cursor *in, struct arena *arena, struct strings *out)
{
	out->len = cursor_count(in);
	out->at = arena_alloc(arena, out->len * sizeof(*out->at));
	vec_each (string, out)
		if (!decode_string(in, arena, string))
			return false;
	return out->at;
}

static void decode_cookies(struct cursor *in, struct cookies *out)
{
	for (size_t left = cursor_count(in); left; left--) {
		uint64_t index = cursor_uint(in) - 1;
		struct cursor bytes = cursor_blob(in);

		if (index < ARRAY_SIZE(cookie_kinds))
			*(struct cookie *)member(out, cookie_kinds[index].offset) =
				cookie_from(bytes.at, bytes.left);
	}
}

static void decode_attributes(struct cursor *in, struct attributes *out)
{
	for (size_t left = cursor_count(in); left; left--) {
		uint64_t kind = cursor_uint(in), value = cursor_uint(in);

		if (kind < ATTRIBUTE_COUNT)
			attributes_put(out, kind, value);
	}
}

static bool decode_loads(struct cursor *in, struct arena *arena, struct loads *out)
{
	size_t count = cursor_count(in);
	struct load *loads = arena_alloc(arena, count * sizeof(*loads));

	for (size_t i = 0; loads && i < count; i++) {
		loads[i].offset = cursor_uint(in);
		loads[i].address = cursor_uint(in);
		loads[i].size = cursor_uint(in);
	}
	*out = (struct loads){ .at = loads, .len = count };
	return loads;
}

static bool decode_frames(struct cursor *in, struct arena *arena, struct stack_record *out)
{
	size_t depth = cursor_count(in);
	struct frame *frames;

	if (depth > MAX_STACK_DEPTH) {
		cursor_spoil(in);
		return true;
	}
	frames = arena_alloc(arena, depth * sizeof(*frames));
	for (size_t i = 0; frames && i < depth; i++) {
		uint64_t tag = cursor_uint(in);

		if (tag >> 1 > MAX_OBJECT_ID)
			cursor_spoil(in);
		frames[i] = (struct frame){ .object = tag >> 1,
					    .exact = tag & 1,
					    .offset = cursor_uint(in) };
	}
	out->frames = frames;
	out->depth = depth;
	return frames;
}

/* False only when out of memory. */
static bool decode_field(struct cursor *in, struct arena *arena, enum field_kind kind, void *value)
{
	switch (kind) {
	case FIELD_UINT:
		*(uint64_t *)value = cursor_uint(in);
		break;
	case FIELD_SINT:
		*(int64_t *)value = cursor_sint(in);
		break;
	case FIELD_STRING:
	case FIELD_LAST_STRING:
		return decode_string(in, arena, value);
	case FIELD_STACK:
		return decode_frames(in, arena, value);
	case FIELD_STRINGS:
		return decode_strings(in, arena, value);
	case FIELD_ATTRIBUTES:
		decode_attributes(in, value);
		break;
	case FIELD_COOKIES:
		decode_cookies(in, value);
		break;
	case FIELD_LOADS:
		return decode_loads(in, arena, value);
	}
	return true;
}

bool record_decode(struct cursor *in, struct arena *arena, struct record *record, struct error *err)
{
	uint64_t type = cursor_uint(in);
	struct cursor body = cursor_blob(in);

	memset(record, 0, sizeof(*record));
	if (in->overran)
		return fail(err, "a record is cut short");
	if (!is_known(type))
		return true;
	record->type = type;
	if (record_is_timed(record))
		record->time = cursor_uint(&body);
	for (const struct field *field = layouts[type].fields; field->name; field++) {
		/* A field that an older writer did not know reads as if it were one zero byte. */
		struct cursor absent = cursor_over("", 1);
		void *value = member(record, field->offset);

		if (!decode_field(body.left ? &body : &absent, arena, field->kind, value))
			return fail_memory(err);
	}
	if (body.overran)
		return fail(err, "%s record: a field is cut short, or over the limit of 1 MiB",
			    layouts[type].name);
	return record_check(record, err);
}

bool record_keep(struct record *record, struct arena *arena)
{
	AUTO(buffer_free) struct buffer encoded = {};
	struct cursor in;
	struct error err;

	record_encode(&encoded, record);
	in = cursor_over(encoded.at, encoded.len);
	return !encoded.failed && record_decode(&in, arena, record, &err);
}

static void cookies_json(struct json *json, const char *key, const struct cookies *cookies)
{
	json_object(json, key);
	for (size_t i = 0; i < ARRAY_SIZE(cookie_kinds); i++) {
		const struct cookie *cookie = member(cookies, cookie_kinds[i].offset);

		if (cookie->len)
			json_string(json, cookie_kinds[i].name, cookie_hex(cookie).text);
	}
	json_end_object(json);
}

void attributes_json(struct json *json, const struct attributes *attributes)
{
	if (!attributes->present)
		return;
	json_object(json, "attributes");
	for (enum attribute kind = 0; kind < ATTRIBUTE_COUNT; kind++)
		if (attributes_have(attributes, kind))
			json_uint(json, attribute_name(kind), attributes->values[kind]);
	json_end_object(json);
}

void frames_json(struct json *json, const char *key, const struct stack_record *stack)
{
	json_array(json, key);
	for (size_t i = 0; i < stack->depth; i++) {
		json_array(json, NULL);
		json_uint(json, NULL, stack->frames[i].object);
		json_uint(json, NULL, stack->frames[i].offset);
		json_bool(json, NULL, stack->frames[i].exact);
		json_end_array(json);
	}
	json_end_array(json);
}

static void field_json(struct json *json, const struct field *field, const void *value)
{
	const struct loads *loads = value;

	switch (field->kind) {
	case FIELD_UINT:
		json_uint(json, field->name, *(const uint64_t *)value);
		break;
	case FIELD_SINT:
		json_sint(json, field->name, *(const int64_t *)value);
		break;
	case FIELD_STRING:
	case FIELD_LAST_STRING:
		if (!is_left_out(field->kind, value))
			json_string(json, field->name, *(const char *const *)value);
		break;
	case FIELD_STACK:
		frames_json(json, field->name, value);
		break;
	case FIELD_STRINGS:
		json_strings(json, field->name, value);
		break;
	case FIELD_ATTRIBUTES:
		attributes_json(json, value);
		break;
	case FIELD_COOKIES:
		cookies_json(json, field->name, value);
		break;
	case FIELD_LOADS:
		json_array(json, field->name);
		vec_each (load, loads) {
			json_object(json, NULL);
			json_uint(json, "offset", load->offset);
			json_uint(json, "address", load->address);
			json_uint(json, "size", load->size);
			json_end_object(json);
		}
		json_end_array(json);
		break;
	}
}

void record_json(struct json *json, const struct record *record)
{
	for (const struct field *field = layouts[record->type].fields; field->name; field++)
		field_json(json, field, member(record, field->offset));
}
