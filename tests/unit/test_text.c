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
	{ text_put, "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x90\xa7", "café € 🐧" },
	{ text_put, "\033[2J\n\x7f", "\\x1b[2J\\x0a\\x7f" },
	{ text_put, "\xc2\x9b", "\\xc2\\x9b" },			  /* a C1 control */
	{ text_put, "\xc0\xaf", "\\xc0\\xaf" },			  /* overlong */
	{ text_put, "\xed\xa0\x80", "\\xed\\xa0\\x80" },	  /* a surrogate */
	{ text_put, "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" }, /* past the last */
	{ text_put, "a\xe2\x82", "a\\xe2\\x82" },
	{ put_without_semicolons, ";a;;\tb;", "\\x3ba\\x3b\\x3b\\x09b\\x3b" },
	{ put_in_six_columns, "\xc3\xa9\n", "é\\x0a " },
	{ put_in_six_columns, "too long", "too long" },
	{ text_put_csv, "plain", "plain" },
	{ text_put_csv, "f(a, \"b\")", "\"f(a, \"\"b\"\")\"" },
	{ text_put_csv, "=1+2", "'=1+2" },
	{ text_put_json, "\"\\\n\xff", "\"\\\"\\\\\\u000a\\\\xff\"" },
	{ text_put_shell, "./a.out", "./a.out" },
	{ text_put_shell, "", "''" },
	{ text_put_shell, "it's $HOME", "'it'\\''s $HOME'" },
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
