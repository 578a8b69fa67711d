/*
 * The agent's own copies, which it does not export. A sanitizer would intercept libc's: before it
 * has started, or in a signal handler that it does not know of.
 */
#include "base/util.h"

/* Keeps the compiler from turning a loop back into a call of the function that holds it. */
#define OPAQUE(value) __asm__("" : "+r"(value))
#define HIDDEN(name) __asm__(".hidden " #name)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
HIDDEN(memcpy);
void *memcpy(void *restrict to, const void *restrict from, size_t size)
{
	void *at = to;

#ifdef __x86_64__
	__asm__ volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(size) : : "memory");
#else
	for (size_t i = 0; i < size; i++) {
		((char *)at)[i] = ((const char *)from)[i];
		OPAQUE(i);
	}
#endif
	return to;
}

HIDDEN(memset);
void *memset(void *to, int byte, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		((char *)to)[i] = (char)byte;
		OPAQUE(i);
	}
	return to;
}

HIDDEN(memcmp);
int memcmp(const void *left, const void *right, size_t size)
{
	const uint8_t *a = left, *b = right;

	for (size_t i = 0; i < size; i++)
		if (a[i] != b[i])
			return a[i] - b[i];
	return 0;
}

HIDDEN(memchr);
void *memchr(const void *data, int byte, size_t size)
{
	for (const uint8_t *at = data; size--; at++)
		if (*at == (uint8_t)byte)
			return (void *)at;
	return NULL;
}

HIDDEN(strlen);
size_t strlen(const char *text)
{
	size_t len = 0;

	for (; text[len]; len++)
		OPAQUE(len);
	return len;
}

HIDDEN(strncmp);
int strncmp(const char *a, const char *b, size_t size)
{
	for (size_t i = 0; i < size && (a[i] || b[i]); i++)
		if (a[i] != b[i])
			return (uint8_t)a[i] - (uint8_t)b[i];
	return 0;
}

HIDDEN(strcmp);
int strcmp(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	return (uint8_t)*a - (uint8_t)*b;
}

HIDDEN(strrchr);
char *strrchr(const char *text, int letter)
{
	for (size_t i = strlen(text) + 1; i--;)
		if (text[i] == (char)letter)
			return (char *)text + i;
	return NULL;
}

HIDDEN(stpcpy);
char *stpcpy(char *restrict to, const char *restrict from)
{
	for (; (*to = *from++); to++)
		OPAQUE(to);
	return to;
}

/* The compiler calls this for a stpcpy() whose result is not used. */
HIDDEN(strcpy);
char *strcpy(char *restrict to, const char *restrict from)
{
	char *end = stpcpy(to, from);

	OPAQUE(end);
	return end - strlen(from);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
