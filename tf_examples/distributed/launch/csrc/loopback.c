// Loaded into mpirun by loopback.py. A socket that asks for every interface gets the loopback interface.
#include <netinet/in.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *address, socklen_t length) {
  struct sockaddr_in ipv4;
  struct sockaddr_in6 ipv6;
  if (address != NULL && length >= sizeof ipv4 && address->sa_family == AF_INET) {
    ipv4 = *(const struct sockaddr_in *)address;
    if (ipv4.sin_addr.s_addr == htonl(INADDR_ANY)) {
      ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
      return syscall(SYS_bind, socket, &ipv4, sizeof ipv4);
    }
  }
  if (address != NULL && length >= sizeof ipv6 && address->sa_family == AF_INET6) {
    ipv6 = *(const struct sockaddr_in6 *)address;
    if (IN6_IS_ADDR_UNSPECIFIED(&ipv6.sin6_addr)) {
      ipv6.sin6_addr = in6addr_loopback;
      return syscall(SYS_bind, socket, &ipv6, sizeof ipv6);
    }
  }
  return syscall(SYS_bind, socket, address, length);
}
