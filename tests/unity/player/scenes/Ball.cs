using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;
using UnityEngine;

/// <summary>
/// A block that tilts to keep a ball up, on PhysX. Its sensors, actions and rewards are those of
/// Unity's 3DBall example, so that a model trained there plays here.
/// </summary>
public class Balancer : Agent
{
    Rigidbody ball;
    int steps;

    Vector3 BallOffset => ball.transform.position - transform.position;

    [Scene("ball")]
    public static void Build()
    {
        foreach (var index in Agents.Indices(12))
        {
            var agent = Agents.Create<Balancer>("3DBall", 8, ActionSpec.MakeContinuous(2));
            agent.transform.position = new Vector3(12 * index, 100, 0);
            agent.gameObject.AddComponent<BoxCollider>().size = new Vector3(5, 5, 5);
            agent.ball = new GameObject("Ball", typeof(SphereCollider)).AddComponent<Rigidbody>();
            agent.Activate(period: 5, maxStep: 5000);
        }
    }

    public override void OnEpisodeBegin()
    {
        if (steps > 0)
        {
            Ledger.Write(new { episode_steps = steps });
        }
        steps = 0;
        transform.rotation = Quaternion.AngleAxis(Within(10), Vector3.right)
            * Quaternion.AngleAxis(Within(10), Vector3.forward);
        ball.transform.position = transform.position + new Vector3(Within(1.5f), 4, Within(1.5f));
        ball.velocity = ball.angularVelocity = Vector3.zero;
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        sensor.AddObservation(transform.rotation.z);
        sensor.AddObservation(transform.rotation.x);
        sensor.AddObservation(BallOffset);
        sensor.AddObservation(ball.velocity);
    }

    public override void OnActionReceived(ActionBuffers actions)
    {
        steps++;
        Tilt(Vector3.forward, transform.rotation.z, actions.ContinuousActions[0]);
        Tilt(Vector3.right, transform.rotation.x, actions.ContinuousActions[1]);
        var offset = BallOffset;
        var held = offset.y >= -2 && Mathf.Abs(offset.x) <= 3 && Mathf.Abs(offset.z) <= 3;
        SetReward(held ? 0.1f : -1);
        if (!held)
        {
            EndEpisode();
        }
    }

    // Two degrees a tick at most, and no further once the quaternion's component reaches a quarter.
    void Tilt(Vector3 axis, float component, float push)
    {
        if (component * Mathf.Sign(push) < 0.25f)
        {
            transform.Rotate(axis, 2 * Mathf.Clamp(push, -1, 1));
        }
    }

    static float Within(float limit) => Random.Range(-limit, limit);
}
