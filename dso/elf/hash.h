/* The cookies that are hashes of a file, as spec/container.md defines them. */
#pragma once

#include "dso/elf/file.h"

/* These are false, with errno set, if the file cannot be read. */
bool hash_content(int fd, struct cookie *content);
/* Absent unless the file has a whole symbol table. */
struct cookie hash_names(const struct elf_file *file);
/* All the cookies. A file that is not ELF has only the content cookie. */
bool hash_file(int fd, struct cookies *cookies);
/* The CRC-32 that .gnu_debuglink holds. */
bool hash_crc(int fd, uint32_t *crc);

/* The checksum that DWARF 5 holds of a source file. */
bool hash_md5(int fd, struct cookie *md5);

struct cookie hash_bytes(const void *data, size_t size);
