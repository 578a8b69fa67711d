/*
 * Perf maps and jitdump, as the recorder follows them. The first byte is the kind of file. Each
 * part is then appended to it, and the history is asked about the code that the part describes.
 */
#include "recorder/runtimes/jit/log.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/forge.h"

#define MOST_QUESTIONS 256

static void look_at(const struct jit_code *code, uint64_t address)
{
	AUTO_FREE char *script = NULL;
	AUTO(buffer_free) struct buffer method = {};
	struct jit_name name;
	struct jit_line line;

	if (!code)
		return;
	INSIST(range_holds(code->range, address));
	name = jit_name_parse(code->name);
	fuzz_touch(name.function.at, name.function.left);
	INSIST(!dotnet_name_put(&method, code->name) || method.len < strlen(code->name));
	script = fuzz_string(name.file);
	if (dump_find_line(code->lines, address, script, &line))
		INSIST(strlen(line.file) && line.line && line.address <= address);
}

static void ask_about(const struct code_log *log, struct cursor in)
{
	AUTO_FREE void *copy = fuzz_copy(in);
	struct dump_header header;
	struct jit_record record;
	bool is_contested;

	in.at = copy;
	if (log->kind == LOG_DUMP)
		dump_parse_header(&in, &header);
	for (unsigned i = 0; i < MOST_QUESTIONS; i++) {
		uint64_t last;

		if ((log->kind == LOG_DUMP ? dump_parse : perf_map_parse)(&in, &record) !=
		    PARSE_DONE)
			return;
		last = record.range.end - 1;
		look_at(history_latest(&log->history, last), last);
		look_at(history_find(
				&log->history, record.range.start,
				(struct jit_period){ .first = record.time, .last = record.time },
				&is_contested),
			record.range.start);
	}
}

static void run(struct cursor in)
{
	struct code_log log = { .kind = cursor_u8(&in) % (LOG_DUMP + 1),
				.fd = forge_open(NULL, 0),
				.memory = &(struct process_memory){ .was_tried = true },
				.life = { .last = UINT64_MAX } };
	struct tick_clock ticks = {};

	INSIST(tick_clock_read(&ticks));
	for (unsigned i = 1; in.left && i <= 8; i++) {
		struct cursor part = fuzz_part(&in);

		INSIST(write_all(log.fd, part.at, part.left) && code_log_read(&log, &ticks));
		INSIST(log.offset <= (uint64_t)lseek(log.fd, 0, SEEK_CUR));
		ask_about(&log, part);
		if (i % 2 == 0)
			history_forget(&log.history, 100 * (uint64_t)i);
	}
	code_log_close(&log);
	vec_free(&ticks.readings);
}

static void put_record(struct buffer *seed, uint32_t type, const uint64_t *words, size_t count,
		       const char *rest, size_t size)
{
	uint64_t time = seed->len;

	buffer_bytes(seed, (uint32_t[]){ type, DUMP_PREFIX_SIZE + 8 * count + size }, 8);
	buffer_bytes(seed, &time, sizeof(time));
	buffer_bytes(seed, words, 8 * count);
	buffer_bytes(seed, rest, size);
}

static void sow(struct seeds *seeds)
{
	struct buffer seed = {};

	seed_literal(seeds,
		     "\0"
		     "1000 40 JS:*fib /src/a.js:3:13\n0x1040 0x10 Lshop/Order;::add\n" PART
		     "1020 80 LazyCompile:~get size file:///b.js:1:2\n2000 1" PART "0 stub\n");
	seed_literal(seeds, "\1"
			    "1000 40 py::main:/a.py\n" PART "1010 8 Interpreter\r\n");
	buffer_bytes(&seed, (uint8_t[]){ LOG_DUMP }, 1);
	buffer_bytes(&seed, (uint32_t[10]){ 0x4a695444, 1, DUMP_HEADER_SIZE, 62, 0, 7 }, 40);
	put_record(&seed, 2, (uint64_t[]){ 0x1000, 1, 0x1000, 12 }, 4, BYTES("/a.js\0"));
	put_record(&seed, 0, (uint64_t[]){ 7, 0, 0x1000, 4, 1 }, 5,
		   BYTES("JS:^f /a.js:1:1\0\x55\x90\x5d\xc3"));
	put_literal(&seed, PART);
	put_record(&seed, 1, (uint64_t[]){ 7, 0, 0x1000, 0x2000, 4, 1 }, 6, BYTES(""));
	put_record(&seed, 0, (uint64_t[]){ 7, 0, 0x2002, 8, 2 }, 5, BYTES("g\0"));
	seed_take(seeds, &seed);
}

FUZZ_TARGET("jit", 5000)
