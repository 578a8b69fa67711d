/* A kernel tracepoint's format, as a trace carries it, and then payloads, a part each. */
#include "reader/trace/marks/tracepoint.h"
#include "tests/fuzz/fuzz.h"

#define MOST_HITS 4

/* The library loses a few bytes over some malformed formats, once for each. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);

const char *__lsan_default_suppressions(void)
{
	return "leak:libtraceevent\n";
}

static void run(struct cursor in)
{
	unsigned flags = cursor_u8(&in);
	struct stream_record stream = { .big_endian = flags & 1, .long_size = flags & 2 ? 4 : 8 };
	AUTO_FREE char *format = fuzz_string(fuzz_part(&in));
	struct error err;
	struct tracepoint *tracepoint = tracepoint_new(format, &stream, &err);

	INSIST(tracepoint);
	for (unsigned i = 0; i < MOST_HITS && in.left; i++) {
		AUTO(buffer_free) struct buffer text = {};
		struct cursor payload = fuzz_part(&in);
		AUTO_FREE char *copy = fuzz_copy(payload);
		union mark_value value = { .text = { .at = copy, .len = payload.left } };
		struct mark mark = { .types = "s", .values = &value };
		struct json json = { .out = fuzz_out };

		tracepoint_text(tracepoint, &mark, &text);
		json_object(&json, NULL);
		tracepoint_json(tracepoint, &mark, &json, &text);
		json_end_object(&json);
	}
	tracepoint_free(tracepoint);
}

#define HEAD                                                                                       \
	"\0name: order\nID: 1\nformat:\n"                                                          \
	"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"                   \
	"\tfield:char who[4];\toffset:4;\tsize:4;\tsigned:1;\n"                                    \
	"\tfield:__data_loc char[] what;\toffset:8;\tsize:4;\tsigned:1;\n"                         \
	"\tfield:int count;\toffset:12;\tsize:4;\tsigned:1;\n"                                     \
	"\tfield:void * where;\toffset:16;\tsize:8;\tsigned:0;\n\nprint fmt: "
#define PAYLOAD PART "\1\0\0\0app\0\x18\0\4\0\5\0\0\0\0\x10\0\0\0\0\0\0tea\0"

static void sow(struct seeds *seeds)
{
	seed_literal(seeds, HEAD "\"%s %s %d %p\", REC->who, __get_str(what), 100 / REC->count, "
				 "REC->where\n" PAYLOAD);
	seed_literal(seeds, HEAD "\"%s %s\", REC->count & (1 << 2) ? __print_flags(REC->count, "
				 "\"|\", { 1, \"A\" }, { 4, \"B\" }) : \"none\", "
				 "__print_symbolic(REC->count % 4, { 1, \"one\" })\n" PAYLOAD);
	seed_literal(seeds, HEAD "\"%s %s %pI4 %*lx\", __print_hex(REC->who, REC->count), "
				 "__print_array(REC->who, REC->count, 1), REC->who, 4, "
				 "(unsigned long)REC->who[REC->count]\n" PAYLOAD);
}

FUZZ_TARGET("tracepoint", 150)
