/*
 * perf.data, through the importer: whatever it accepts must become a trace that reads without
 * damage. The input is a byte that chooses the layout, then a part for each record: its type in one
 * byte, its misc field and its body. Sizes and offsets are filled in here.
 */
#include <linux/perf_event.h>
#include <zstd.h>

#include "reader/views/info/info.h"
#include "reader/views/script/script.h"
#include "recorder/sources/import/import.h"
#include "recorder/sources/import/stream.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/forge.h"

#define WORD sizeof(uint64_t)
#define HEADER_BYTES (13 * WORD)
#define MOST_FEATURES 64
#define PACKED_PIECE 100

enum layout {
	LAYOUT_PIPE,
	LAYOUT_FILE, /* events and features go where a file has them */
	LAYOUT_COMPRESSED,
	LAYOUT_RAW, /* the rest of the input is the file, so that any size may be wrong */
	LAYOUT_COUNT,
};

#define put_words(out, ...)                                                                        \
	buffer_bytes(out, (uint64_t[]){ __VA_ARGS__ }, sizeof((uint64_t[]){ __VA_ARGS__ }))
#define put_ints(out, ...)                                                                         \
	buffer_bytes(out, (uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }))
#define MAGIC UINT64_C(0x32454c4946524550)

static void put_record(struct buffer *out, uint32_t type, uint16_t misc, struct cursor body)
{
	struct perf_event_header header = { .type = type,
					    .misc = misc,
					    .size = sizeof(header) + body.left };

	buffer_bytes(out, &header, sizeof(header));
	buffer_bytes(out, body.at, body.left);
}

/* In small pieces, so that records span them, and in both forms by turns. */
static void put_compressed(struct buffer *out, const struct buffer *records)
{
	AUTO(buffer_free) struct buffer packed = {}, body = {};
	size_t room = ZSTD_compressBound(records->len);
	struct cursor in;

	INSIST(buffer_room(&packed, room));
	in = cursor_over(packed.at, ZSTD_compress(packed.at, room, records->at, records->len, 1));
	for (bool has_size = false; in.left; has_size = !has_size) {
		struct cursor piece = cursor_take(&in, MIN(in.left, PACKED_PIECE));

		body.len = 0;
		if (has_size)
			put_words(&body, piece.left);
		buffer_bytes(&body, piece.at, piece.left);
		INSIST(body.at && !body.failed);
		put_record(out, has_size ? PERF_OWN_COMPRESSED2 : PERF_OWN_COMPRESSED, 0,
			   cursor_over(body.at, body.len));
	}
}

struct pieces {
	struct buffer ids, events, records;
	struct cursor features[MOST_FEATURES];
	uint64_t feature_bits;
};

static void take_record(struct pieces *pieces, struct cursor in, bool is_file)
{
	uint32_t type = cursor_u8(&in);
	struct perf_event_attr attr;
	uint16_t misc;

	cursor_copy(&in, &misc, sizeof(misc));
	if (is_file && type == PERF_OWN_ATTR) {
		cursor_copy(&in, &attr, sizeof(attr));
		buffer_bytes(&pieces->events, &attr, sizeof(attr));
		put_words(&pieces->events, HEADER_BYTES + pieces->ids.len, in.left);
		buffer_bytes(&pieces->ids, in.at, in.left);
	} else if (is_file && type == PERF_OWN_FEATURE) {
		unsigned feature = cursor_native_u64(&in) % MOST_FEATURES;

		pieces->features[feature] = in;
		pieces->feature_bits |= UINT64_C(1) << feature;
	} else {
		put_record(&pieces->records, type, misc, in);
	}
}

static void put_file(struct buffer *out, const struct pieces *pieces)
{
	uint64_t events = HEADER_BYTES + pieces->ids.len;
	uint64_t data = events + pieces->events.len, bits = pieces->feature_bits;
	uint64_t at = data + pieces->records.len + 2 * WORD * __builtin_popcountll(bits);

	put_words(out, MAGIC, HEADER_BYTES, sizeof(struct perf_event_attr) + 2 * WORD, events,
		  pieces->events.len, data, pieces->records.len, 0, 0, bits, 0, 0, 0);
	buffer_bytes(out, pieces->ids.at, pieces->ids.len);
	buffer_bytes(out, pieces->events.at, pieces->events.len);
	buffer_bytes(out, pieces->records.at, pieces->records.len);
	for (size_t i = 0; i < MOST_FEATURES; at += pieces->features[i++].left)
		if (bits >> i & 1)
			put_words(out, at, pieces->features[i].left);
	for (size_t i = 0; i < MOST_FEATURES; i++)
		buffer_bytes(out, pieces->features[i].at, pieces->features[i].left);
}

static void assemble(struct buffer *out, enum layout layout, struct cursor in)
{
	struct pieces pieces = {};

	if (layout == LAYOUT_RAW) {
		buffer_bytes(out, in.at, in.left);
		return;
	}
	while (in.left)
		take_record(&pieces, fuzz_part(&in), layout == LAYOUT_FILE);
	if (layout == LAYOUT_FILE)
		put_file(out, &pieces);
	else
		put_words(out, MAGIC, 2 * WORD);
	if (layout == LAYOUT_PIPE)
		buffer_bytes(out, pieces.records.at, pieces.records.len);
	if (layout == LAYOUT_COMPRESSED)
		put_compressed(out, &pieces.records);
	buffer_free(&pieces.ids);
	buffer_free(&pieces.events);
	buffer_free(&pieces.records);
}

static void check_trace(int fd, const struct read_options *reading)
{
	AUTO(profile_free) struct profile profile = {};
	struct script_options script = { .with_frames = true, .show_mappings = true };
	struct screen screen = { .out = fuzz_out };
	struct path path = path_of_fd(fd);
	struct error err;

	if (!profile_load(&profile, path.text, reading, &fuzz_listener, &err))
		fuzz_abort(__FILE__, __LINE__, err.text);
	INSIST(!profile.trace.damaged);
	INSIST(info_write(&profile, false, &screen, &err));
	INSIST(script_write(&profile, &script, &screen, &err));
}

static int open_recording(struct cursor in)
{
	AUTO(buffer_free) struct buffer file = {};
	enum layout layout = cursor_u8(&in) % LAYOUT_COUNT;

	assemble(&file, layout, in);
	INSIST(!file.failed);
	return forge_open(file.at, file.len);
}

static void run(struct cursor in)
{
	AUTO_CLOSE int from = open_recording(in), to = open_scratch();
	struct read_options reading = {};
	struct import_job job = { .name = "input",
				  .from = from,
				  .to = to,
				  .resolve = &reading.resolve,
				  .listener = &fuzz_listener };
	struct error err = {};

	INSIST(to >= 0);
	if (import_perf_data(&job, &err))
		check_trace(to, &reading);
	else
		INSIST(*err.text);
}

#define PID 7
#define CODE 0x400000
#define VDSO UINT64_C(0x7f0000000000)
#define KERNEL UINT64_C(0xffffffff81000000)
#define MODULE UINT64_C(0xffffffffc0000000)
#define PROGRAM UINT64_C(0xffffffffd0000000)
#define STACK 0x7000

static void start_record(struct buffer *seed, uint8_t type, uint16_t misc)
{
	if (seed->len > 1)
		put_literal(seed, PART);
	buffer_bytes(seed, &type, sizeof(type));
	buffer_bytes(seed, &misc, sizeof(misc));
}

/* What follows a record that is no sample. */
static void end_record(struct buffer *seed, uint64_t time)
{
	put_ints(seed, PID, PID);
	put_words(seed, time, 1);
}

static void put_name(struct buffer *seed, const char *name)
{
	buffer_bytes(seed, name, strlen(name) + 1);
}

static void put_string(struct buffer *seed, const char *text)
{
	put_ints(seed, strlen(text) + 1);
	put_name(seed, text);
}

static void start_feature(struct buffer *seed, uint64_t feature)
{
	start_record(seed, PERF_OWN_FEATURE, 0);
	put_words(seed, feature);
}

static void sow_header(struct buffer *seed, struct perf_event_attr attr)
{
	for (uint64_t id = 1; id <= 2; id++, attr.config++) {
		start_record(seed, PERF_OWN_ATTR, 0);
		buffer_bytes(seed, &attr, sizeof(attr));
		put_words(seed, id);
	}
	start_feature(seed, 3); /* the host */
	put_string(seed, "far");
	start_feature(seed, 6); /* the machine */
	put_string(seed, "x86_64");
	start_feature(seed, 11); /* the command */
	put_ints(seed, 1);
	put_string(seed, "perf");
	start_feature(seed, 12); /* the names of events */
	put_ints(seed, 1, 0, 0);
	put_string(seed, "cpu-clock:u");
	start_feature(seed, 29); /* the clock */
	put_ints(seed, 1, CLOCK_MONOTONIC);
	put_words(seed, NS_PER_SECOND, 5);
	start_record(seed, PERF_OWN_BUILD_ID, PERF_RECORD_MISC_KERNEL);
	put_ints(seed, -1, 1, 2, 3, 4, 5, 0);
	put_name(seed, "[kernel.kallsyms]");
}

static void sow_mapping(struct buffer *seed, uint16_t misc, uint64_t start, const char *name)
{
	bool is_kernel = misc == PERF_RECORD_MISC_KERNEL;

	start_record(seed, is_kernel ? PERF_RECORD_MMAP : PERF_RECORD_MMAP2, misc);
	put_ints(seed, PID, PID);
	put_words(seed, start, 0x2000, is_kernel ? start : 0);
	if (!is_kernel)
		put_ints(seed, 8, 1, 99, 0, 0, 0, 5, 2);
	put_name(seed, name);
	end_record(seed, is_kernel ? 0 : 20);
}

static void sow_sample(struct buffer *seed, uint64_t fields, uint64_t ip, uint64_t time)
{
	start_record(seed, PERF_RECORD_SAMPLE,
		     ip >= KERNEL ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER);
	put_words(seed, 1, ip);
	put_ints(seed, PID, PID);
	put_words(seed, time, 1000);
	if (fields & PERF_SAMPLE_READ)
		put_words(seed, 2, time, 1, 2 * time, 2);
	put_words(seed, 5, ip >= KERNEL ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER, ip,
		  PERF_CONTEXT_USER, VDSO + 0x900, CODE + 9);
	if (fields & PERF_SAMPLE_RAW)
		put_ints(seed, 4, 0);
	if (fields & PERF_SAMPLE_BRANCH_STACK)
		put_words(seed, 1, CODE, CODE, 0);
	/* The frame pointer, the stack pointer and the instruction; then the stack. */
	if (fields & PERF_SAMPLE_STACK_USER)
		put_words(seed, PERF_SAMPLE_REGS_ABI_64, STACK, STACK, CODE + 1, 4 * WORD,
			  STACK + 2 * WORD, VDSO + 0x900, 0, CODE + 9, 4 * WORD);
}

static void sow_records(struct buffer *seed, uint64_t fields)
{
	sow_mapping(seed, PERF_RECORD_MISC_KERNEL, KERNEL, "[kernel.kallsyms]_text");
	sow_mapping(seed, PERF_RECORD_MISC_KERNEL, MODULE, "/lib/made-up.ko");
	start_record(seed, PERF_RECORD_COMM, PERF_RECORD_MISC_COMM_EXEC);
	put_ints(seed, PID, PID);
	put_name(seed, "app");
	end_record(seed, 10);
	sow_mapping(seed, PERF_RECORD_MISC_USER, CODE, fields ? "/nowhere/app" : "//anon");
	sow_mapping(seed, PERF_RECORD_MISC_USER, VDSO, "[vdso]");
	start_record(seed, PERF_KSYMBOL, 0);
	put_words(seed, PROGRAM, 64);
	put_name(seed, "bpf_prog");
	end_record(seed, 25);
	sow_sample(seed, fields, CODE + 1, 50);
	sow_sample(seed, fields, KERNEL + 1, 30);
	sow_sample(seed, fields, MODULE + 1, 60);
	sow_sample(seed, fields, PROGRAM + 1, 70);
	for (unsigned type = PERF_RECORD_LOST; type <= PERF_RECORD_FORK; type++) {
		start_record(seed, type, 0);
		put_ints(seed, PID + (type == PERF_RECORD_FORK), PID, PID + 1, PID, 0, 0);
		end_record(seed, 80 - type);
	}
}

static void sow_fields(struct seeds *seeds, uint64_t fields)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(attr),
		.sample_period = 1000,
		.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
			       PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN |
			       fields,
		.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID,
		.sample_id_all = true,
		.sample_regs_user = 0x1c0,
	};
	AUTO(buffer_free) struct buffer seed = {};

	buffer_bytes(&seed, "", 1);
	sow_header(&seed, attr);
	sow_records(&seed, fields);
	for (enum layout layout = 0; layout < LAYOUT_RAW; layout++) {
		struct buffer raw = {};

		seed.at[0] = layout;
		seed_bytes(seeds, seed.at, seed.len);
		buffer_bytes(&raw, (uint8_t[]){ LAYOUT_RAW }, 1);
		assemble(&raw, layout, cursor_over(seed.at + 1, seed.len - 1));
		seed_take(seeds, &raw);
	}
}

static void sow(struct seeds *seeds)
{
	sow_fields(seeds, 0);
	sow_fields(seeds, PERF_SAMPLE_READ | PERF_SAMPLE_RAW | PERF_SAMPLE_BRANCH_STACK);
	sow_fields(seeds, PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
}

FUZZ_TARGET("perf_data", 1000)
