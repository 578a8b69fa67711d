#include "recorder/sources/import/header.h"

#include "base/io.h"

#define MAGIC UINT64_C(0x32454c4946524550) /* "PERFILE2" */
#define PIPE_MODE_HEADER_SIZE 16
#define FILE_MODE_HEADER_SIZE 104
#define SECTION_SIZE 16
#define BUILD_ID_ROOM 20
#define MISC_BUILD_ID_SIZE 0x8000
#define UPDATE_NAME 2
#define LARGEST_SECTION (256 * MIB)

enum feature {
	FEATURE_BUILD_IDS = 2,
	FEATURE_HOST = 3,
	FEATURE_RELEASE = 4,
	FEATURE_VERSION = 5,
	FEATURE_ARCH = 6,
	FEATURE_CPUS = 7,
	FEATURE_CPU_NAME = 8,
	FEATURE_COMMAND = 11,
	FEATURE_EVENTS = 12,
	FEATURE_DIRECTORY = 24,
	FEATURE_CPU_CAPABILITIES = 28,
	FEATURE_CLOCK = 29,
};

bool imported_event_is_dummy(const struct imported_event *event)
{
	return event->attr.type == PERF_TYPE_SOFTWARE &&
	       event->attr.config == PERF_COUNT_SW_DUMMY && !event->samples;
}

bool imported_event_is_off_cpu(const struct imported_event *event)
{
	return event->attr.type == PERF_TYPE_SOFTWARE &&
	       event->attr.config == PERF_COUNT_SW_BPF_OUTPUT &&
	       (event->has_sums || (event->name && starts_with(event->name, PERF_OFF_CPU_EVENT)));
}

/* A padded length, then the text and a NUL. */
static const char *fields_string(struct fields *fields)
{
	struct cursor text = cursor_take(&fields->in, fields_u32(fields));

	return cursor_c_string(&text);
}

/* The two byte orders fill each byte of a bit field from opposite ends. */
static void mirror_bits(uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		unsigned mirrored = 0;

		for (unsigned bit = 0; bit < CHAR_BIT; bit++)
			mirrored = mirrored << 1 | (bytes[i] >> bit & 1);
		bytes[i] = mirrored;
	}
}

static void swap_attr(struct perf_event_attr *attr)
{
	attr->type = bswap_32(attr->type);
	attr->config = bswap_64(attr->config);
	attr->sample_period = bswap_64(attr->sample_period);
	attr->sample_type = bswap_64(attr->sample_type);
	attr->read_format = bswap_64(attr->read_format);
	mirror_bits((uint8_t *)attr + PERF_ATTR_FLAGS_AT, sizeof(uint64_t));
	attr->branch_sample_type = bswap_64(attr->branch_sample_type);
	attr->sample_regs_user = bswap_64(attr->sample_regs_user);
	attr->sample_stack_user = bswap_32(attr->sample_stack_user);
	attr->sample_max_stack = bswap_16(attr->sample_max_stack);
}

static bool add_event(struct perf_header *header, struct cursor attr, struct fields ids)
{
	struct imported_event *event;

	/* Its samples will be counted as those of no event. */
	if (header->events.len > MAX_EVENT_ID)
		return true;
	event = arena_alloc(&header->strings.arena, sizeof(*event));
	if (!event || !vec_push(&header->events, event))
		return false;
	cursor_copy(&attr, &event->attr, MIN(attr.left, sizeof(event->attr)));
	if (header->is_swapped)
		swap_attr(&event->attr);
	while (ids.in.left >= sizeof(uint64_t))
		if (!map_put_pointer(&header->by_id, fields_u64(&ids), 0, event))
			return false;
	return true;
}

/* Before perf stated the length, it padded a shorter build-id with zeros. */
static struct cookie take_build_id(struct fields *in, unsigned misc)
{
	static const uint8_t padding[4];
	uint8_t bytes[BUILD_ID_ROOM + 4];
	size_t len = BUILD_ID_ROOM;

	cursor_copy(&in->in, bytes, sizeof(bytes));
	if (misc & MISC_BUILD_ID_SIZE)
		return cookie_from(bytes, MIN(bytes[BUILD_ID_ROOM], len));
	while (len && !memcmp(bytes + len - sizeof(padding), padding, sizeof(padding)))
		len -= sizeof(padding);
	return cookie_from(bytes, len);
}

static bool is_kernel_image(const char *path)
{
	return streq(path, "[kernel.kallsyms]") || starts_with(path_base(path), "vmlinux");
}

static bool add_build_id(struct perf_header *header, struct perf_record record)
{
	unsigned mode = perf_record_mode(&record);
	struct cookie *listed;
	struct cookie build_id;
	const char *path;

	fields_u32(&record.body); /* the pid of a guest */
	build_id = take_build_id(&record.body, record.misc);
	path = pool_string(&header->strings, cursor_c_string(&record.body.in));
	if (!path || record.body.in.overran || mode > PERF_RECORD_MISC_USER || !build_id.len)
		return path;
	if (mode == PERF_RECORD_MISC_KERNEL && is_kernel_image(path))
		header->kernel_build_id = build_id;
	listed = map_get_pointer(&header->files, (uintptr_t)path, 0);
	if (listed) {
		if (!cookie_equal(listed, &build_id))
			listed->len = 0;
		return true;
	}
	listed = arena_copy(&header->strings.arena, &build_id, sizeof(build_id));
	return listed && map_put_pointer(&header->files, (uintptr_t)path, 0, listed);
}

static bool keep_text(struct perf_header *header, const char **slot, const char *text)
{
	const char *kept = pool_string(&header->strings, text);

	*slot = kept ?: *slot;
	return kept;
}

static bool add_command(struct perf_header *header, struct fields in)
{
	header->argv.len = 0;
	for (uint32_t count = fields_u32(&in); count && in.in.left; count--) {
		const char *word = pool_string(&header->strings, fields_string(&in));

		if (!word || !vec_push(&header->argv, word))
			return false;
	}
	return true;
}

static bool add_event_names(struct perf_header *header, struct fields in)
{
	uint32_t count = fields_u32(&in), attr_size = fields_u32(&in);

	for (uint32_t i = 0; i < count && in.in.left; i++) {
		struct imported_event *event = i < header->events.len ? header->events.at[i] : NULL;
		const char *name;
		struct fields ids;
		uint32_t id_count;

		fields_take(&in, attr_size);
		id_count = fields_u32(&in);
		name = fields_string(&in);
		ids = fields_words(&in, id_count);
		if (ids.in.left)
			event = map_get_pointer(&header->by_id, fields_u64(&ids), 0) ?: event;
		if (event && *name && !keep_text(header, &event->name, name))
			return false;
	}
	return true;
}

static void add_clock(struct perf_header *header, struct fields in)
{
	struct clock_record clock;

	fields_u32(&in); /* the version */
	clock.name = fields_u32(&in) == CLOCK_MONOTONIC ? "monotonic" : "perf";
	clock.realtime_ns = (int64_t)fields_u64(&in);
	clock.time = fields_u64(&in);
	if (!in.in.overran)
		header->clock = clock;
}

static void add_capabilities(struct perf_header *header, struct fields in)
{
	for (uint32_t count = fields_u32(&in); count && in.in.left; count--) {
		const char *name = fields_string(&in), *value = fields_string(&in);

		if (streq(name, "branches"))
			header->most_branches = strtoull(value, NULL, 10);
	}
}

static bool add_feature(struct perf_header *header, uint64_t feature, struct fields in)
{
	switch (feature) {
	case FEATURE_BUILD_IDS:
		for (struct perf_record record; perf_record_take(&in, &record);)
			if (!add_build_id(header, record))
				return false;
		return true;
	case FEATURE_HOST:
		return keep_text(header, &header->host.name, fields_string(&in));
	case FEATURE_RELEASE:
		return keep_text(header, &header->host.kernel, fields_string(&in));
	case FEATURE_VERSION:
		return keep_text(header, &header->version, fields_string(&in));
	case FEATURE_ARCH:
		return keep_text(header, &header->host.machine, fields_string(&in));
	case FEATURE_CPU_NAME:
		return keep_text(header, &header->host.cpu_model, fields_string(&in));
	case FEATURE_CPUS:
		fields_u32(&in); /* with those that are offline */
		header->host.cpus = fields_u32(&in);
		return true;
	case FEATURE_COMMAND:
		return add_command(header, in);
	case FEATURE_EVENTS:
		return add_event_names(header, in);
	case FEATURE_CPU_CAPABILITIES:
		add_capabilities(header, in);
		return true;
	case FEATURE_CLOCK:
		add_clock(header, in);
		return true;
	case FEATURE_DIRECTORY:
		header->is_directory = true;
		return true;
	default:
		return true;
	}
}

static bool add_piped_event(struct perf_header *header, struct fields in)
{
	struct fields ahead = in;
	struct cursor attr;

	fields_u32(&ahead); /* the type */
	attr = cursor_take(&in.in, fields_u32(&ahead) ?: PERF_ATTR_SIZE_VER0);
	return attr.overran || add_event(header, attr, in);
}

/* How an old perf named the events in a pipe. */
static bool add_event_type(struct perf_header *header, struct fields in)
{
	uint64_t config = fields_u64(&in);
	const char *name = cursor_c_string(&in.in);

	vec_each (event, &header->events)
		if ((*event)->attr.type == PERF_TYPE_TRACEPOINT &&
		    (*event)->attr.config == config && *name)
			return keep_text(header, &(*event)->name, name);
	return true;
}

static bool update_event(struct perf_header *header, struct fields in)
{
	uint64_t kind = fields_u64(&in);
	struct imported_event *event = map_get_pointer(&header->by_id, fields_u64(&in), 0);
	const char *name = cursor_c_string(&in.in);

	return kind != UPDATE_NAME || !event || !*name || keep_text(header, &event->name, name);
}

/* simpleperf tells here of the descriptors that it opened after it had written its header. */
static bool add_event_ids(struct perf_header *header, struct fields in)
{
	for (uint64_t count = fields_u64(&in); count && in.in.left; count--) {
		uint64_t index = fields_u64(&in), id = fields_u64(&in);

		if (!in.in.overran && index < header->events.len &&
		    !map_put_pointer(&header->by_id, id, 0, header->events.at[index]))
			return false;
	}
	return true;
}

bool perf_header_add(struct perf_header *header, struct perf_record record)
{
	uint64_t feature;

	switch (record.type) {
	case PERF_OWN_ATTR:
		return add_piped_event(header, record.body);
	case PERF_OWN_EVENT_TYPE:
		return add_event_type(header, record.body);
	case PERF_OWN_BUILD_ID:
		return add_build_id(header, record);
	case PERF_OWN_EVENT_UPDATE:
		return update_event(header, record.body);
	case SIMPLEPERF_EVENT_IDS:
		return add_event_ids(header, record.body);
	case PERF_OWN_FEATURE:
		feature = fields_u64(&record.body);
		return add_feature(header, feature, record.body);
	default:
		return true;
	}
}

static struct range take_section(struct fields *in)
{
	uint64_t offset = fields_u64(in), size = fields_u64(in);

	return (struct range){ .start = offset, .end = offset + MIN(size, UINT64_MAX - offset) };
}

/* The result is overrun if the section cannot be had. */
static struct fields load(const struct perf_header *header, struct range section,
			  struct buffer *into)
{
	uint64_t size = section.end - section.start;
	uint8_t *room = section.end <= header->file_size && size <= LARGEST_SECTION ?
				buffer_room(into, size + 1) :
				NULL;

	if (!room || !read_at(header->fd, room, size, section.start))
		return (struct fields){ .in.overran = true };
	return (struct fields){ .in = cursor_over(room, size), .is_swapped = header->is_swapped };
}

static bool read_events(struct perf_header *header, struct range section, uint64_t entry_size,
			struct error *err)
{
	AUTO(buffer_free) struct buffer table = {}, list = {};
	struct fields in = load(header, section, &table);
	uint64_t listed = 0;

	if (table.failed)
		return fail_memory(err);
	if (in.in.overran || entry_size < PERF_ATTR_SIZE_VER0 + SECTION_SIZE)
		return fail(err,
			    "it is from perf, but its table of events is damaged or cut short");
	while (in.in.left >= entry_size) {
		struct cursor attr = cursor_take(&in.in, entry_size - SECTION_SIZE);
		struct fields ids = load(header, take_section(&in), &list);

		if (list.failed)
			return fail_memory(err);
		listed += ids.in.left;
		if (ids.in.overran || listed > header->file_size)
			return fail(err, "the ids of its events are damaged or cut short");
		if (!add_event(header, attr, ids))
			return fail_memory(err);
	}
	return true;
}

static bool read_features(struct perf_header *header, struct fields *in, struct error *err)
{
	AUTO(buffer_free) struct buffer entry = {}, body = {};
	uint64_t bits = fields_u64(in), at = header->data.end;

	/* The map is of longs, so a big-endian machine of 32 bits has the halves the other way. */
	if (!(bits >> FEATURE_HOST & 1) && (bits >> (32 + FEATURE_HOST) & 1))
		bits = bits << 32 | bits >> 32;
	for (; bits; bits &= bits - 1, at += SECTION_SIZE) {
		struct fields place = load(
			header, (struct range){ .start = at, .end = at + SECTION_SIZE }, &entry);
		struct fields feature = load(header, take_section(&place), &body);

		if (entry.failed || body.failed)
			return fail_memory(err);
		if (place.in.overran || feature.in.overran)
			header->is_cut_short = true;
		else if (!add_feature(header, __builtin_ctzll(bits), feature))
			return fail_memory(err);
	}
	return true;
}

static bool read_file_mode(struct perf_header *header, struct fields in, struct error *err)
{
	uint64_t entry_size = fields_u64(&in);
	struct range events = take_section(&in);

	header->data = take_section(&in);
	take_section(&in); /* of event types, long unused */
	if (in.in.overran || header->data.start > header->file_size)
		return fail(err, "it ends before its first record");
	if (!read_events(header, events, entry_size, err))
		return false;
	header->is_unclosed = header->data.start == header->data.end;
	header->is_cut_short = header->data.end > header->file_size;
	if (!header->is_unclosed && !header->is_cut_short)
		return read_features(header, &in, err);
	header->data.end = header->file_size;
	return true;
}

bool perf_header_read(struct perf_header *header, int fd, struct error *err)
{
	uint8_t bytes[FILE_MODE_HEADER_SIZE];
	ssize_t got = pread(fd, bytes, sizeof(bytes), 0);
	struct fields in = { .in = cursor_over(bytes, MAX(got, 0)) };
	uint64_t magic = fields_u64(&in), size;
	struct stat status;

	*header = (struct perf_header){
		.host = { .name = "", .kernel = "", .machine = "", .cpu_model = "" }, .version = ""
	};
	if (got < 0 || fstat(fd, &status) != 0)
		return fail_errno(err, "cannot read");
	if (magic != MAGIC && magic != bswap_64(MAGIC))
		return fail(err, "it is not a perf.data file");
	header->fd = fd;
	header->file_size = status.st_size;
	header->mtime_ns = timespec_ns(status.st_mtim);
	header->is_swapped = in.is_swapped = magic != MAGIC;
	size = fields_u64(&in);
	if (size != PIPE_MODE_HEADER_SIZE)
		return read_file_mode(header, in, err);
	header->data = (struct range){ .start = size, .end = MAX(header->file_size, size) };
	return true;
}

const struct cookie *perf_header_build_id(struct perf_header *header, const char *path)
{
	return map_get_pointer(&header->files, (uintptr_t)pool_string(&header->strings, path), 0);
}

void perf_header_free(struct perf_header *header)
{
	vec_free(&header->events);
	vec_free(&header->argv);
	map_free(&header->by_id);
	map_free(&header->files);
	pool_free(&header->strings);
}
