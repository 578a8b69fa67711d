/*
 * mover WHAT PAGES STEP...
 *
 * Puts other pages in the place of the code of WHAT, which is "program" or the path of a library,
 * and then takes the steps: "run" for a moment, "wait" for a line of input, or "alter" the code.
 * With -DLIBRARY this is that library.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define PAGE 4096UL
#define OWN_PAGE __attribute__((aligned(PAGE)))

KEEP OWN_PAGE void leaf(void)
{
	SPIN(60);
	__asm__ volatile(".globl spare\nspare: nop");
}

KEEP OWN_PAGE void caller(void)
{
	leaf();
	SPIN(30);
}

KEEP OWN_PAGE void loner(void)
{
	for (int i = 0; i < 200000000; i++)
		__asm__ volatile("" : "+r"(i));
}

#ifndef LIBRARY
static char *start;
static size_t size;

static int find_code(struct dl_phdr_info *file, size_t ignored, void *address)
{
	(void)ignored;
	for (const ElfW(Phdr) *each = file->dlpi_phdr; each < file->dlpi_phdr + file->dlpi_phnum;
	     each++) {
		size_t first = file->dlpi_addr + each->p_vaddr;

		if (each->p_type == PT_LOAD && (size_t)address - first < each->p_memsz) {
			start = (char *)(first & -PAGE);
			size = (first % PAGE + each->p_memsz + PAGE - 1) & -PAGE;
		}
	}
	return 0;
}

static void move(void *file, const char *pages)
{
	const int all = PROT_READ | PROT_WRITE | PROT_EXEC, fixed = MAP_PRIVATE | MAP_FIXED;
	char *copy = mmap(NULL, size, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int fd;

	memcpy(copy, start, size);
	if (!strcmp(pages, "remapped")) {
		mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
		mprotect(start, size, PROT_READ | PROT_EXEC);
	} else if (!strcmp(pages, "unannounced")) {
		copy[(size_t)dlsym(file, "spare") - (size_t)start + 1024] ^= 1;
		mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
	} else if (!strcmp(pages, "memfd")) {
		fd = memfd_create("text", 0);
		if (write(fd, copy, size) < 0)
			abort();
		if (mmap(start, size, PROT_READ | PROT_EXEC, fixed, fd, 0) == MAP_FAILED)
			abort();
		close(fd);
	} else { /* "writable", and filled late. Only a library's code can be away for a while. */
		if (mmap(start, size, all, fixed | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
			abort();
		usleep(30000);
		memcpy(start, copy, size);
	}
}

/* Another instruction that does nothing. */
static void alter(char *spare, const char *pages)
{
	int is_locked = strcmp(pages, "writable");

	if (is_locked)
		mprotect((void *)((size_t)spare & -PAGE), PAGE, PROT_READ | PROT_WRITE);
#ifdef __aarch64__
	*spare = 0x3f; /* yield */
	__builtin___clear_cache(spare, spare + 4);
#else
	*spare = 0xfc; /* cld */
#endif
	if (is_locked)
		mprotect((void *)((size_t)spare & -PAGE), PAGE, PROT_READ | PROT_EXEC);
}

KEEP void as_copied(void (*call)(void))
{
	call();
}

KEEP void as_altered(void (*call)(void))
{
	call();
}

/* Code that refers to nothing outside it can run anywhere. */
static void *copy_elsewhere(char *function)
{
	char *copy = mmap(NULL, size + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	copy += PAGE;
	mprotect(copy, size, PROT_READ | PROT_WRITE);
	memcpy(copy, start, size);
	mprotect(copy, size, PROT_READ | PROT_EXEC);
	return copy + (function - start);
}

int main(int argc, char **argv)
{
	void *file = dlopen(strcmp(argv[1], "program") ? argv[1] : NULL, RTLD_NOW | RTLD_DEEPBIND);
	void (*run)(void (*)(void)) = as_copied, (*call)(void) = dlsym(file, "caller");
	char line[16];

	(void)argc;
	dl_iterate_phdr(find_code, call);
	if (!strcmp(argv[2], "elsewhere"))
		call = copy_elsewhere(dlsym(file, "loner"));
	else
		move(file, argv[2]);
	for (char **step = argv + 3; *step; step++) {
		if (!strcmp(*step, "run")) {
			run(call);
		} else if (!strcmp(*step, "alter")) {
			alter(dlsym(file, "spare"), argv[2]);
			run = as_altered;
		} else if (!strcmp(*step, "fork") && fork()) {
			return wait(NULL) < 0;
		} else if (!strcmp(*step, "wait")) {
			puts("waiting");
			fflush(stdout);
			if (!fgets(line, sizeof(line), stdin))
				break;
		}
	}
	return 0;
}
#endif
