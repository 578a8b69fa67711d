/* Escaping, JSON and error messages. */
#include <errno.h>
#include <math.h>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "tests/unit/harness.h"

static void put_without_semicolons(FILE *out, const char *text)
{
	text_put_without(out, text, ";");
}

static void put_in_six_columns(FILE *out, const char *text)
{
	text_put_padded(out, text, 6);
}

static const struct {
	void (*put)(FILE *out, const char *text);
	const char *text, *printed;
} escapes[] = {
	{ .put = text_put,
	  .text = "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x90\xa7",
	  .printed = "café € 🐧" },
	{ .put = text_put, .text = "\033[2J\n\x7f", .printed = "\\x1b[2J\\x0a\\x7f" },
	{ .put = text_put, .text = "\xc2\x9b", .printed = "\\xc2\\x9b" }, /* a C1 control */
	{ .put = text_put, .text = "\xc0\xaf", .printed = "\\xc0\\xaf" }, /* overlong */
	{ .put = text_put, .text = "\xed\xa0\x80", .printed = "\\xed\\xa0\\x80" }, /* a surrogate */
	{ .put = text_put,
	  .text = "\xf4\x90\x80\x80",
	  .printed = "\\xf4\\x90\\x80\\x80" }, /* past the last */
	{ .put = text_put, .text = "a\xe2\x82", .printed = "a\\xe2\\x82" },
	{ .put = put_without_semicolons,
	  .text = ";a;;\tb;",
	  .printed = "\\x3ba\\x3b\\x3b\\x09b\\x3b" },
	{ .put = put_in_six_columns, .text = "\xc3\xa9\n", .printed = "é\\x0a " },
	{ .put = put_in_six_columns, .text = "too long", .printed = "too long" },
	{ .put = text_put_csv, .text = "plain", .printed = "plain" },
	{ .put = text_put_csv, .text = "f(a, \"b\")", .printed = "\"f(a, \"\"b\"\")\"" },
	{ .put = text_put_csv, .text = "=1+2", .printed = "'=1+2" },
	{ .put = text_put_json, .text = "\"\\\n\xff", .printed = "\"\\\"\\\\\\u000a\\\\xff\"" },
	{ .put = text_put_shell, .text = "./a.out", .printed = "./a.out" },
	{ .put = text_put_shell, .text = "", .printed = "''" },
	{ .put = text_put_shell, .text = "it's $HOME", .printed = "'it'\\''s $HOME'" },
};

TEST_LOOP(text_is_escaped, ARRAY_SIZE(escapes))
{
	char printed[100] = "";
	FILE *out = fmemopen(printed, sizeof(printed), "w");

	escapes[_i].put(out, escapes[_i].text);
	fclose(out);
	ck_assert_str_eq(printed, escapes[_i].printed);
}

TEST(json_has_no_numbers_that_parsers_refuse)
{
	const double numbers[] = { 1.0 / 3, -0.00001, 1e308, NAN, INFINITY };
	char printed[100] = "";
	struct json json = { .out = fmemopen(printed, sizeof(printed), "w") };

	json_object(&json, NULL);
	json_array(&json, "n");
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		json_number(&json, NULL, numbers[i]);
	json_end_array(&json);
	json_optional(&json, "s", "");
	json_end_object(&json);
	fclose(json.out);
	ck_assert_str_eq(printed, "{\"n\": [0.3333, 0, 1e+308, null, null], \"s\": null}\n");
}

TEST(an_error_carries_its_causes)
{
	struct error err;

	errno = ENOENT;
	error_set_errno(&err, "cannot open %s", "a");
	error_prefix(&err, "chunk %d", 7);
	ck_assert_int_eq(errno, ENOENT);
	ck_assert_str_eq(err.text, "chunk 7: cannot open a: No such file or directory");
}

TEST(a_long_path_does_not_push_out_the_cause)
{
	struct error err;

	error_set(&err, "checksum mismatch");
	error_prefix(&err, "%04000d", 0);
	ck_assert(ends_with(err.text, "000...: checksum mismatch"));
	error_prefix(&err, "old.dat");
	ck_assert(starts_with(err.text, "old.dat: 000") && ends_with(err.text, "mismatch"));
}
