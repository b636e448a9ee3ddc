//! Turns the JSON of a Pod into Kubernetes' protobuf, with the same blanks to fill.

use serde_json::Value;

/// For each message, the numbers of its fields. `name=1:Type` is a message, and `name=1.2` is field 2
/// of a message in field 1 that JSON leaves out.
const SCHEMA: &str = "
    Pod metadata=1:Meta spec=2:Spec status=3:Status
    Meta name=1 namespace=3 uid=5 resourceVersion=6 generation=7 creationTimestamp=8:Time \
        deletionTimestamp=9:Time labels=11:Map annotations=12:Map ownerReferences=13:Owner \
        managedFields=17:Managed
    Owner kind=1 name=3 controller=6
    Managed manager=1 operation=2 apiVersion=3 time=4:Time fieldsType=6 fieldsV1=7:Json subresource=8
    Spec volumes=1:Volume containers=2:Container restartPolicy=3 terminationGracePeriodSeconds=4 \
        dnsPolicy=6 serviceAccountName=8 serviceAccount=9 nodeName=10 securityContext=14:Empty \
        schedulerName=19 tolerations=22:Toleration priority=25 enableServiceLinks=30 preemptionPolicy=31
    Volume name=1 projected=2.26:Projected
    Projected sources=1:Projection defaultMode=2
    Projection downwardAPI=2:Downward configMap=3:ConfigMap serviceAccountToken=4:Token
    Downward items=1:File
    File path=1 fieldRef=2:FieldRef
    FieldRef apiVersion=1 fieldPath=2
    ConfigMap name=1.1 items=2:Item
    Item key=1 path=2
    Token expirationSeconds=2 path=3
    Toleration key=1 operator=2 effect=4 tolerationSeconds=5
    Container name=1 image=2 args=4 ports=6:Port resources=8:Empty volumeMounts=9:Mount \
        readinessProbe=11:Probe terminationMessagePath=13 imagePullPolicy=14 terminationMessagePolicy=20
    Port name=1 containerPort=3 protocol=4
    Mount name=1 readOnly=2 mountPath=3
    Probe httpGet=1.2:HttpGet tcpSocket=1.3:TcpSocket timeoutSeconds=3 periodSeconds=4 \
        successThreshold=5 failureThreshold=6
    HttpGet path=1 port=2.2 scheme=4
    TcpSocket port=1.2
    Status phase=1 conditions=2:Condition hostIP=5 podIP=6 startTime=7:Time \
        containerStatuses=8:ContainerStatus qosClass=9 podIPs=12:Ip hostIPs=16:Ip observedGeneration=17
    Condition type=1 status=2 lastProbeTime=3:Time lastTransitionTime=4:Time observedGeneration=7
    Ip ip=1
    ContainerStatus name=1 state=2:State lastState=3:State ready=4 restartCount=5 image=6 imageID=7 \
        containerID=8 started=9 resources=11:Empty volumeMounts=12:MountStatus
    State running=2:Running
    Running startedAt=1:Time
    MountStatus name=1 mountPath=2 readOnly=3 recursiveReadOnly=4";

pub(super) const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

pub(super) enum Part {
    Bytes(Vec<u8>),
    /// The name of a blank for text, and of one for a time.
    Text(String),
    Time(String),
    /// A field with a length, and with a blank somewhere in it.
    Field(u32, Vec<Self>),
}

/// Each stretch of text between two `@` becomes a blank.
pub(super) fn template(pod: &Value) -> Vec<Part> {
    message(pod, "Pod")
}

fn message(object: &Value, name: &str) -> Vec<Part> {
    let line = SCHEMA.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(' '));
    let mut parts: Vec<Part> = Vec::new();
    let mut left = object.as_object().expect("a message is an object").clone();
    for entry in line.unwrap_or_default().split_whitespace() {
        let (key, place) = entry.split_once('=').expect("each field has a number");
        let (numbers, kind) = place.split_once(':').unwrap_or((place, ""));
        let values = match left.remove(key) {
            None => continue,
            Some(Value::Array(items)) => items,
            Some(Value::Object(map)) if kind == "Map" => {
                map.into_iter().map(|(key, value)| vec![key.into(), value].into()).collect()
            }
            Some(value) => vec![value],
        };
        for value in &values {
            let mut numbers = numbers.rsplit('.').map(|number| number.parse().expect("a number"));
            let innermost = field(numbers.next().expect("there is one"), value, kind);
            match (
                numbers.fold(innermost, |inner, number| wrap(number, vec![inner])),
                parts.last_mut(),
            ) {
                (Part::Bytes(bytes), Some(Part::Bytes(earlier))) => earlier.extend(bytes),
                (part, _) => parts.push(part),
            }
        }
    }
    left.retain(|key, _| name != "Pod" || !["kind", "apiVersion"].contains(&key.as_str()));
    assert!(left.is_empty(), "the schema of {name} lacks {:?}", left.keys().next());
    parts
}

fn field(number: u32, value: &Value, kind: &str) -> Part {
    let integer = |number: u32, value: u64| {
        let mut bytes = Vec::new();
        prost::encoding::uint64::encode(number, &value, &mut bytes);
        Part::Bytes(bytes)
    };
    let parts = match (kind, value) {
        (_, Value::Bool(flag)) => return integer(number, (*flag).into()),
        (_, Value::Number(own)) => return integer(number, own.as_u64().expect("a whole number")),
        (_, Value::Null) => Vec::new(),
        ("Map", entry) => vec![field(1, &entry[0], ""), field(2, &entry[1], "")],
        ("Json", _) => vec![wrap(1, vec![Part::Bytes(value.to_string().into())])],
        ("Time", Value::String(text)) => vec![match humantime::parse_rfc3339(text) {
            Ok(time) => integer(1, seconds(time)),
            Err(_) => Part::Time(text.trim_matches('@').to_owned()),
        }],
        (_, Value::String(text)) => text_template(text),
        _ => message(value, kind),
    };
    wrap(number, parts)
}

pub(super) fn text_template(text: &str) -> Vec<Part> {
    let part = |(index, piece): (usize, &str)| match index % 2 {
        0 => Part::Bytes(piece.into()),
        _ => Part::Text(piece.to_owned()),
    };
    text.split('@').enumerate().map(part).collect()
}

fn wrap(number: u32, parts: Vec<Part>) -> Part {
    let constant = |part: &Part| if let Part::Bytes(own) = part { Some(own.clone()) } else { None };
    let Some(content) = parts.iter().map(constant).collect::<Option<Vec<_>>>() else {
        return Part::Field(number, parts);
    };
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.concat(), &mut bytes);
    Part::Bytes(bytes)
}

pub(super) fn seconds(time: std::time::SystemTime) -> u64 {
    time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Writes a field around whatever `content` writes.
pub(super) fn write_field(number: u32, out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    prost::encoding::encode_varint(u64::from(number) << 3 | 2, out);
    // Room for the length, which nearly always takes one byte.
    out.push(0);
    let start = out.len();
    content(out);
    let (length, mut prefix) = (out.len() - start, [0; 10]);
    prost::encoding::encode_varint(length as u64, &mut &mut prefix[..]);
    match prost::length_delimiter_len(length) {
        1 => out[start - 1] = prefix[0],
        size => drop(out.splice(start - 1..start, prefix[..size].iter().copied())),
    }
}

/// Writes the envelope of an object around whatever `content` writes.
pub(super) fn write_object(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(b"k8s\0");
    write_field(2, out, content);
}
