/* Preloaded, it keeps a server that has no option for that on 127.0.0.1. */
#include <arpa/inet.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int fd, const struct sockaddr *address, socklen_t size)
{
	union {
		struct sockaddr_storage any;
		struct sockaddr_in four;
		struct sockaddr_in6 six;
	} local = { 0 };

	memcpy(&local, address, size < sizeof(local) ? size : sizeof(local));
	if (address->sa_family == AF_INET)
		local.four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	else if (address->sa_family == AF_INET6)
		inet_pton(AF_INET6, "::ffff:127.0.0.1", &local.six.sin6_addr);
	return (int)syscall(SYS_bind, fd, &local, size);
}
