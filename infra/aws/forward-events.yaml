AWSTemplateFormatVersion: "2010-09-09"
Description: Sends this region's EC2 events to a nodetide stack. Deploy it in each other region or account that the stack uses.

Parameters:
  EventBusArn:
    Type: String
    AllowedPattern: "arn:aws[a-z-]*:events:[a-z0-9-]+:[0-9]{12}:event-bus/.+"
    Description: The stack's output of that name. It has one once its EventAccounts lists this account.

Resources:
  # EC2's events carry no tags, so these rules match every instance here.

  StateChangeRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [running, stopped, shutting-down, terminated]
      Targets:
        - {Id: stack, Arn: !Ref EventBusArn, RoleArn: !GetAtt Role.Arn}

  SpotWarningRule:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Spot Instance Interruption Warning]
      Targets:
        - {Id: stack, Arn: !Ref EventBusArn, RoleArn: !GetAtt Role.Arn}

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sts:AssumeRole
            Condition: {StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}}
      Policies:
        - PolicyName: forward
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "events:PutEvents", Resource: !Ref EventBusArn}
