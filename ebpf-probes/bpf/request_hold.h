// Holds the next request of a tenant in debt, in the netfilter queue of its server's namespace.
//
// The server has not seen the request, so it keeps no thread or lock for it, and nothing is set on
// its socket. The queue vanishes with the agent, and TCP sends again what was in it.
#pragma once
#include "limit.h"
#include "segment.h"
#include "tenant_limit.h"

enum { MAX_TENANT_FLOWS = 16384 };

// The connections of limited tenants.
MAP(tenant_flows, MAP_LRU_HASH, struct flow_key, struct tenant_flow, MAX_TENANT_FLOWS, 0);

// At the socket, for a packet that opens a connection or carries a reply.
INLINE int note_tenant_flow(struct __sk_buff *skb, u32 direction, struct tenant_flow flow)
{
    struct headers headers = {};
    struct bpf_sock *socket = socket_of(skb);
    if (!socket || !parse(skb, direction, &headers))
        return 0;
    u64 net = net_of_socket(socket);
    headers.key.namespace = namespace_at(net);
    u64 now = bpf_ktime_get_coarse_ns();
    bool has_queue = need_queue(headers.key.namespace, net, now) == SERVED;
    // This expires, since the queue may come during a long request.
    u64 no_queue_until = has_queue ? 0 : now + QUEUE_SETUP_NS;
    struct tenant *tenant = tenant_at(flow.tenant);
    if (tenant && tenant->no_queue_until != no_queue_until)
        tenant->no_queue_until = no_queue_until;

    struct tenant_flow *known = bpf_map_lookup_elem(&tenant_flows, &headers.key);
    if (known)
        *known = flow;
    else
        bpf_map_update_elem(&tenant_flows, &headers.key, &flow, UPDATE_ANY);
    return 0;
}

// At the input hook: whether a packet goes to the queue.
INLINE bool must_hold_request(struct __sk_buff *skb)
{
    struct split_state *state = state_of_splits();
    u64 now = bpf_ktime_get_coarse_ns();
    struct headers headers = {};
    if (!state || now > state->lease_end || !parse(skb, IN, &headers) || headers.is_bare_ack)
        return false;
    headers.key.namespace = namespace_of_device(skb);
    struct tenant_flow *flow = bpf_map_lookup_elem(&tenant_flows, &headers.key);
    if (!flow)
        return false;
    if (headers.is_syn) {
        // The new connection may be somebody else's.
        bpf_map_delete_elem(&tenant_flows, &headers.key);
        return false;
    }
    // A reply that came while the tenant had no limit was not looked at, and may have begun a
    // transaction.
    bool is_current = flow->state == FLOW_OPENING ? headers.seq == flow->seq
                                                  : !seq_before(flow->seq, headers.ack);
    bool is_held = flow->state != FLOW_IN_REQUEST && now < lease_end(QUEUE_LEASE) && is_current &&
                   (flow->state == FLOW_HELD || must_wait_for_limit(flow->tenant));
    if (is_held && flow->state == FLOW_OPENING)
        flow->seq = headers.ack;
    flow->state = is_held ? FLOW_HELD : FLOW_IN_REQUEST;
    return is_held;
}
