// Package wire is the protocol between the supervisor and a sandbox's guest.
//
// They share one byte stream. The supervisor sends requests, and the guest
// answers each exactly once, in any order. The guest never speaks unasked, so
// neither side needs flow control, and a hostile guest can make the supervisor
// hold no more than one bounded frame for each call in flight.
//
// A frame is a little-endian header, then JSON, then raw bytes:
//
//	call    uint32  pairs a reply with its request
//	stream  uint32  the transfer it belongs to; the supervisor picks the number
//	op      uint8
//	last    uint8   1 if no more data follows in this stream
//	meta    uint32  length of the JSON
//	data    uint32  length of the raw bytes
//
// Exec, Read and Write open a stream and move its first chunk, so a small job
// takes one round trip. Next moves each further chunk, until a reply is last.
//
//	request  meta          data     reply meta        reply data
//	Setup    SetupRequest           SetupReply
//	Exec     ExecRequest   script   Exit, when last   output
//	Read     ReadRequest            FileInfo          content
//	Write    WriteRequest  content
//	Next                   content  as the request that opened the stream
//	Abort
//
// Abort drops a transfer. For a command it kills every process that the
// command started, and the stream then runs to its end as usual.
//
// A reply's op is OK, or Failed with a sentence as its data. Failed ends the stream.
package wire
