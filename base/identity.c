#include "base/identity.h"

#include <ctype.h>

static const char digits[] = "0123456789abcdef";

struct cookie cookie_from(const void *bytes, size_t len)
{
	struct cookie cookie = { .len = MIN(len, COOKIE_MAX) };

	if (len)
		memcpy(cookie.bytes, bytes, cookie.len);
	return cookie;
}

bool cookie_equal(const struct cookie *a, const struct cookie *b)
{
	return a->len && a->len == b->len && memcmp(a->bytes, b->bytes, a->len) == 0;
}

bool cookie_contradicts(const struct cookie *a, const struct cookie *b)
{
	return a->len && b->len && !cookie_equal(a, b);
}

struct cookie_text cookie_hex(const struct cookie *cookie)
{
	struct cookie_text hex = { .text = "" };

	for (size_t i = 0; i < cookie->len; i++) {
		hex.text[2 * i] = digits[cookie->bytes[i] >> 4];
		hex.text[2 * i + 1] = digits[cookie->bytes[i] & 15];
	}
	return hex;
}

bool cookie_parse(const char *hex, struct cookie *out)
{
	size_t len = strlen(hex);

	if (!len || len % 2 || len / 2 > COOKIE_MAX)
		return false;
	*out = (struct cookie){ .len = len / 2 };
	for (size_t i = 0; i < len; i++) {
		const char *digit = strchr(digits, tolower((unsigned char)hex[i]));

		if (!digit)
			return false;
		out->bytes[i / 2] = out->bytes[i / 2] << 4 | (digit - digits);
	}
	return true;
}

bool loads_address(struct loads loads, uint64_t offset, uint64_t *address)
{
	for (size_t i = 0; i < loads.len; i++) {
		if (offset - loads.at[i].offset < loads.at[i].size) {
			*address = offset - loads.at[i].offset + loads.at[i].address;
			return true;
		}
	}
	return false;
}

bool loads_offset(struct loads loads, uint64_t address, uint64_t *offset)
{
	for (size_t i = 0; i < loads.len; i++) {
		if (address - loads.at[i].address < loads.at[i].size) {
			*offset = address - loads.at[i].address + loads.at[i].offset;
			return true;
		}
	}
	return false;
}
