#include "reader/views/web/page.h"

#include "base/identity.h"
#include "reader/profile/binaries.h"
#include "reader/views/web/assets.h"

#define DATA_SLOT "{{data}}"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/* The policy lets only the script with this hash run, whatever else may get into the page. */
static void put_script_hash(FILE *out)
{
	struct cookie hash = {};

	cookie_parse(page_script_sha256, &hash);
	for (unsigned bit = 0; bit < 8U * hash.len; bit += 6) {
		unsigned pair = hash.bytes[bit / 8] << 8 | hash.bytes[bit / 8 + 1];

		fputc(digits[pair >> (10 - bit % 8) & 63], out);
	}
	fputc('=', out);
}

/* Copies the template up to the slot for the data, or to its end, and fills in the others. */
static void put_template(FILE *out, const char *at)
{
	for (const char *slot; (slot = strstr(at, "{{")); at = strstr(slot, "}}") + 2) {
		fwrite(at, 1, slot - at, out);
		if (starts_with(slot, DATA_SLOT))
			return;
		if (starts_with(slot, "{{hash}}"))
			put_script_hash(out);
		else
			fputs(starts_with(slot, "{{style}}") ? page_style : page_script, out);
	}
	fputs(at, out);
}

/* In JSON a '<' can only be in a string. Without it nothing ends the element or opens a comment. */
static ssize_t write_data(void *out, const char *data, size_t size)
{
	const char *end = data + size;

	for (const char *sign; (sign = memchr(data, '<', end - data)); data = sign + 1) {
		fwrite(data, 1, sign - data, out);
		fputs("\\u003c", out);
	}
	fwrite(data, 1, end - data, out);
	return (ssize_t)size;
}

bool web_page_begin(struct web_page *page, FILE *out, const char *kind)
{
	FILE *data = fopencookie(out, "w", (cookie_io_functions_t){ .write = write_data });

	if (!data)
		return false;
	*page = (struct web_page){ .json = { .out = data, .line_depth = 1 }, .out = out };
	put_template(out, page_html);
	json_object(&page->json, NULL);
	json_string(&page->json, "kind", kind);
	return true;
}

bool web_page_end(struct web_page *page)
{
	json_end_object(&page->json);
	if (fclose(page->json.out) != 0)
		return false;
	put_template(page->out, strstr(page_html, DATA_SLOT) + strlen(DATA_SLOT));
	return true;
}

void packed_uint(struct buffer *packed, uint64_t value)
{
	for (; value >= 32; value >>= 5)
		buffer_bytes(packed, &digits[32 + value % 32], 1);
	buffer_bytes(packed, &digits[value], 1);
}

void packed_sint(struct buffer *packed, int64_t value)
{
	packed_uint(packed, (uint64_t)value << 1 ^ -(uint64_t)(value < 0));
}

bool json_packed(struct json *json, const char *key, struct buffer *packed)
{
	buffer_bytes(packed, "", 1);
	json_string(json, key, packed->failed ? "" : buffer_text(packed));
	packed->len = 0;
	return !packed->failed;
}

enum frame_kind frame_kind_of(const struct dso *dso)
{
	if (!dso->binary)
		return FRAME_OTHER;
	if (dso_is_script(dso))
		return binary_is_python_library(dso->binary) ? FRAME_LIBRARY : FRAME_PROGRAM;
	switch (dso->binary->record.kind) {
	case OBJECT_KERNEL:
	case OBJECT_MODULE:
		return FRAME_KERNEL;
	case OBJECT_VDSO:
		return FRAME_LIBRARY;
	case OBJECT_ANONYMOUS:
		return FRAME_JIT;
	default:
		return strstr(dso->base_name, ".so") ? FRAME_LIBRARY : FRAME_PROGRAM;
	}
}
