#include "base/json.h"

#include <inttypes.h>
#include <math.h>

#include "base/text.h"

static void new_line(struct json *json)
{
	fprintf(json->out, "\n%*s", 2 * (int)json->depth, "");
}

static void begin_value(struct json *json, const char *key)
{
	if (json->needs_comma)
		fputc(',', json->out);
	if (json->depth && json->depth <= json->line_depth)
		new_line(json);
	else if (json->needs_comma)
		fputc(' ', json->out);
	if (key) {
		text_put_json(json->out, key);
		fputs(": ", json->out);
	}
	json->needs_comma = true;
}

static void begin_group(struct json *json, const char *key, char bracket)
{
	begin_value(json, key);
	fputc(bracket, json->out);
	json->depth++;
	json->needs_comma = false;
}

static void end_group(struct json *json, char bracket)
{
	if (json->depth-- <= json->line_depth && json->needs_comma)
		new_line(json);
	fputc(bracket, json->out);
	json->needs_comma = json->depth > 0;
	if (!json->depth)
		fputc('\n', json->out);
}

void json_object(struct json *json, const char *key)
{
	begin_group(json, key, '{');
}

void json_end_object(struct json *json)
{
	end_group(json, '}');
}

void json_array(struct json *json, const char *key)
{
	begin_group(json, key, '[');
}

void json_end_array(struct json *json)
{
	end_group(json, ']');
}

void json_string(struct json *json, const char *key, const char *value)
{
	begin_value(json, key);
	if (value)
		text_put_json(json->out, value);
	else
		fputs("null", json->out);
}

void json_optional(struct json *json, const char *key, const char *value)
{
	json_string(json, key, value && *value ? value : NULL);
}

void json_null(struct json *json, const char *key)
{
	json_string(json, key, NULL);
}

void json_strings(struct json *json, const char *key, const struct strings *values)
{
	json_array(json, key);
	vec_each (value, values)
		json_string(json, NULL, *value);
	json_end_array(json);
}

void json_uint(struct json *json, const char *key, uint64_t value)
{
	begin_value(json, key);
	fprintf(json->out, "%" PRIu64, value);
}

void json_sint(struct json *json, const char *key, int64_t value)
{
	begin_value(json, key);
	fprintf(json->out, "%" PRId64, value);
}

void json_number(struct json *json, const char *key, double value)
{
	double rounded = round(value * 1e4) / 1e4;

	if (!isfinite(value)) {
		json_null(json, key);
		return;
	}
	begin_value(json, key);
	fprintf(json->out, "%.15g", isfinite(rounded) ? rounded + 0.0 : value);
}

void json_real(struct json *json, const char *key, double value)
{
	char text[32];

	snprintf(text, sizeof(text), "%.15g", value);
	if (strtod(text, NULL) != value)
		snprintf(text, sizeof(text), "%.17g", value);
	begin_value(json, key);
	fprintf(json->out, isfinite(value) ? "%s" : "\"%s\"", text);
}

void json_raw(struct json *json, const char *key, const char *value)
{
	begin_value(json, key);
	fwrite(value, 1, strlen(value) - ends_with(value, "\n"), json->out);
}

void json_bool(struct json *json, const char *key, bool value)
{
	begin_value(json, key);
	fputs(value ? "true" : "false", json->out);
}
