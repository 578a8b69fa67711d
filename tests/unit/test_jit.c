/* The formats of JIT code, its history, and what its instructions show of a frame. */
#include "base/io.h"
#include "dso/arch/arch.h"
#include "recorder/runtimes/jit/history.h"
#include "recorder/runtimes/jit/parse.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"

static struct cursor text(const char *string)
{
	return cursor_over(string, strlen(string));
}

static bool holds(struct cursor bytes, const char *string)
{
	return bytes.left == strlen(string) && !memcmp(bytes.at, string, bytes.left);
}

TEST(lines_of_a_map)
{
	struct cursor in =
		text("0x10 0x8 int A.f(int) \r\nzz 1 a\n10 0 empty\n"
		     "ffffffffffffffff 2 wraps\n10000000000000010 2 long\n10 8\n20 8 torn");
	struct jit_record record;

	ck_assert_int_eq(perf_map_parse(&in, &record), PARSE_DONE);
	ck_assert(record.range.start == 16 && record.range.end == 24);
	ck_assert(holds(record.name, "int A.f(int)"));
	while (perf_map_parse(&in, &record) == PARSE_DONE)
		ck_assert_int_eq(record.kind, JIT_OTHER);
	ck_assert(holds(in, "20 8 torn"));
}

TEST(names_of_scripts)
{
	struct jit_name name = jit_name_parse("JS:*get size /my files/a.js:12:3");

	ck_assert(holds(name.function, "get size") && holds(name.file, "/my files/a.js"));
	ck_assert_uint_eq(name.line, 12);
	ck_assert(holds(jit_name_parse("LazyCompile:~ node:fs:1:1").file, "node:fs"));
	ck_assert(!jit_name_parse("RegExp:a b:1:2").is_script);
}

static const char *const tiers[] = { "", "~", "^", "+", "*", "+'", "*'", "o+", "o*", "o*'" };

TEST_LOOP(a_tier_is_no_part_of_a_name, ARRAY_SIZE(tiers))
{
	struct path named = path_printf("JS:%sopen /a.js:1:2", tiers[_i]);
	struct path anonymous = path_printf("JS:%s /a.js:1:2", tiers[_i]);

	ck_assert(holds(jit_name_parse(named.text).function, "open"));
	ck_assert(holds(jit_name_parse(anonymous.text).function, ""));
}

TEST(older_nodes_give_no_column)
{
	struct jit_name name = jit_name_parse("LazyCompile:*fib /a.js:7");

	ck_assert(holds(name.function, "fib") && holds(name.file, "/a.js"));
	ck_assert_uint_eq(name.line, 7);
}

TEST(the_agent_dates_lines)
{
	static const char text[] = "@00ff 1000 20 f\n@ 1000 20 g\n";
	struct cursor in = cursor_over(text, strlen(text));
	struct jit_record record;

	ck_assert(perf_map_parse(&in, &record) == PARSE_DONE && holds(record.name, "f"));
	ck_assert(record.time == 0xff && record.range.start == 0x1000);
	ck_assert(perf_map_parse(&in, &record) == PARSE_DONE && record.is_garbled);
}

static const char *const methods[][2] = {
	{ "int32 [App] Work::Fib(int32)[QuickJitted]", "Work::Fib(int32)" },
	{ "instance !!0[] [App] A+<>c::<M>b__0()", "A+<>c::<M>b__0()" },
	{ "class [B]B.L`1<int32[]> [App] A`1[System.__Canon]::F(class [B]B.M`1<valuetype V>,int32[])[PreJIT]",
	  "A`1[System.__Canon]::F(B.M`1<V>,int32[])" },
	{ "void [App] A::F(class [B", NULL },
	{ "stub Allocate<FixupPrecode>", NULL },
	{ "int a[3] ns::f(int)", NULL },
};

TEST_LOOP(names_of_dotnet, ARRAY_SIZE(methods))
{
	AUTO(buffer_free) struct buffer name = {};

	ck_assert(dotnet_name_put(&name, methods[_i][0]) == !!methods[_i][1]);
	buffer_bytes(&name, "", 1);
	ck_assert_str_eq(buffer_text(&name), methods[_i][1] ?: "");
}

TEST(what_only_looks_like_a_tier_stays)
{
	ck_assert(holds(jit_name_parse("JS:~'a' /a.js:1:2").function, "'a'"));
	ck_assert(holds(jit_name_parse("JS:**x /a.js:1:2").function, "*x"));
	ck_assert(holds(jit_name_parse("JS:fib-3-liftoff").function, "JS:fib-3"));
	ck_assert(holds(jit_name_parse("JS:fib-3-turbofan").function, "JS:fib-3"));
	ck_assert(holds(jit_name_parse("rocket-liftoff").function, "rocket-liftoff"));
}

/* Small numbers make records that get past the first checks. */
TEST_LOOP(any_bytes_parse, 4)
{
	uint64_t state = _i;

	for (unsigned round = 0; round < 5000; round++) {
		size_t size = 1 + random_below(&state, 200);
		AUTO_FREE uint8_t *bytes = calloc(1, size);
		struct cursor in = cursor_over(bytes, size), lines = in;
		struct jit_record record;
		struct dump_header header;
		struct jit_line line;

		for (size_t i = 0; i < size; i += _i % 2 ? 4 : 1)
			bytes[i] = _i % 2 ? random_below(&state, i ? 120 : 4) :
					    (uint8_t) "0xf1 \n:"[random_below(&state, 8)];
		dump_parse_header(&in, &header);
		dump_find_line(lines, random_wide(&state), round % 2 ? "a" : "", &line);
		while ((_i % 2 ? dump_parse : perf_map_parse)(&in, &record) == PARSE_DONE)
			if (record.kind == JIT_LOAD &&
			    (record.range.end <= record.range.start ||
			     record.name.at + record.name.left > bytes + size))
				ck_abort_msg("round %u", round);
	}
}

static const char *name_at(const struct jit_history *history, uint64_t address, uint64_t time)
{
	bool is_contested;
	const struct jit_code *code =
		history_find(history, address, (struct jit_period){ .first = time, .last = time },
			     &is_contested);

	return code ? code->name : is_contested ? "?" : "";
}

TEST(an_address_has_one_name_or_none)
{
	struct jit_history history = {};

	ck_assert(history_add(&history,
			      &(struct jit_code){ .range = { .start = 0, .end = 16 },
						  .born = { .first = 1, .last = 1 } },
			      text("a")));
	ck_assert(history_add(&history,
			      &(struct jit_code){ .range = { .start = 8, .end = 24 },
						  .born = { .first = 10, .last = 20 } },
			      text("b")));
	ck_assert(history_move(&history, 8, (struct range){ .start = 32, .end = 48 },
			       (struct jit_period){ .first = 30, .last = 30 }));
	ck_assert_str_eq(name_at(&history, 8, 5), "a");
	ck_assert_str_eq(name_at(&history, 8, 15), "?");
	ck_assert_str_eq(name_at(&history, 8, 25), "b");
	ck_assert_str_eq(name_at(&history, 0, 25), "");
	ck_assert_str_eq(name_at(&history, 8, 35), "");
	history_forget(&history, 20);
	ck_assert_str_eq(name_at(&history, 8, 15), "?");
	ck_assert_str_eq(name_at(&history, 32, 35), "b");
	history_clear(&history, 0);
}
