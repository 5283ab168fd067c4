// The tenant that a server's TCP connection belongs to.
#pragma once
#include "bpf.h"

// What its server's first bytes have shown.
enum protocol { PROTOCOL_UNSEEN, PROTOCOL_OTHER, PROTOCOL_POSTGRESQL, PROTOCOL_MYSQL };

struct socket_tag {
    u64 caller;        // its cgroup, if it is on this host
    u64 caller_socket; // the cookie of the other end, likewise
    u64 arrived_at;    // of the oldest data that the server has not begun to read
    u32 tenant;
    u32 carried; // whom the caller works for, if it is a hop
    u32 protocol;
    bool is_tls;
    bool is_backend; // a PostgreSQL backend reads it
};

MAP(socket_tenants, MAP_SK_STORAGE, int, struct socket_tag, 0, MAP_NO_PREALLOC);
